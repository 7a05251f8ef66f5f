// The executor's private rules for what decoders write out around their attention and their layers. Each keeps the
// result up to float rounding.
#pragma once

#include "ir/rewrite.h"

namespace qfuse::runtime {

/// x * cos + Concat(-second half of x, first half) * sin -> RotateHalves.
ir::Outcome fuse_rotation(const ir::Node& add);

/// Where(Slice(c), a, b) -> Slice(Where(c, a, b)) for numbers a and b, so that all layers share one mask.
ir::Outcome choose_before_slicing(const ir::Node& where);

/// An Attention whose keys and values are each repeated for a group of heads -> one that reads them as they are.
ir::Outcome share_repeated_heads(const ir::Node& attention);

/// An Attention whose keys and values are each joined to a past -> one that joins them itself.
ir::Outcome append_in_attention(const ir::Node& attention);

/// MatMulNBits that read one input on integers -> JoinedMatMulNBits, with any Concat of their results.
ir::Outcome join_products(const ir::Node& product);

}  // namespace qfuse::runtime
