// The executor's private rules for the float parts of a transformer. Each keeps the result up to float rounding.
#pragma once

#include "ir/rewrite.h"

namespace qfuse::runtime {

/// Private attributes of an Attention: the Transposes that it does by itself, of its three inputs and of its output.
inline constexpr const char* kAttentionOrders[] = {"query_perm", "key_perm", "value_perm", "output_perm"};

/// So many neighbouring heads of an Attention have the same keys and values.
inline constexpr char kRepeats[] = "repeats";

/// Marks an Attention or GroupQueryAttention whose products may take 16-bit integers.
inline constexpr char kAllowsShorts[] = "qfuse.shorts";

namespace attention_input {
enum : std::size_t { kQuery, kKey, kValue, kMask, kPastKey, kPastValue };
}

/// The permutation of a Transpose that its reader can do through strides, or none. Queries and results need their last
/// axis to stay in place.
Shape absorbable_order(const ir::Node* transpose, bool keeps_last_axis);

/// A norm in small ops -> LayerNormalization or RMSNormalization.
ir::Outcome fuse_decomposed_norm(const ir::Node& last);

/// Gelu or SiLU in small ops -> one op.
ir::Outcome fuse_decomposed_activation(const ir::Node& last);

/// The two products and the Softmax between them -> Attention, with the Transposes around them.
ir::Outcome fuse_attention(const ir::Node& last);

/// Sets kAllowsShorts where queries, keys and values all come from 8-bit products. Their error is some thirty times
/// that of 16 bits already, so this is the one rule here that goes beyond float rounding.
ir::Outcome allow_short_products(const ir::Node& attention);

}  // namespace qfuse::runtime
