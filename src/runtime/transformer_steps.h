// The executor's private rules for the float parts of a transformer. Each keeps the result up to float rounding.
#pragma once

#include "ir/rewrite.h"

namespace qfuse::runtime {

/// Private attributes of an Attention: the Transposes that it does by itself, of its three inputs and of its output.
inline constexpr const char* kAttentionOrders[] = {"query_perm", "key_perm", "value_perm", "output_perm"};

/// A norm in small ops -> LayerNormalization or RMSNormalization.
ir::Outcome fuse_decomposed_norm(const ir::Node& last);

/// Gelu or SiLU in small ops -> one op.
ir::Outcome fuse_decomposed_activation(const ir::Node& last);

/// The two products and the Softmax between them -> Attention, with the Transposes around them.
ir::Outcome fuse_attention(const ir::Node& last);

}  // namespace qfuse::runtime
