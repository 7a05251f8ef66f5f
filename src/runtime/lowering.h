// The rewrites between a model and the executor's steps. After the shared fusion they are private: they use ops
// and attributes that no file has, and only those in integer_groups.h change integer arithmetic.
#pragma once

#include "ir/rewrite.h"

namespace qfuse::runtime {

/// Private attributes of a convolution: the bounds of a fused clamp.
inline constexpr char kClampMin[] = "qfuse.min", kClampMax[] = "qfuse.max";

/// Marks a convolution or pool whose input and output have their channels last. The contrib pools use this name too.
inline constexpr char kChannelsLast[] = "channels_last";

/// Q(clamp(x)) -> Clip(Q(x)) on the integers, so that the Q meets its producer. Exact, since Q is monotonic.
ir::Outcome move_clamp_behind_quantize(const ir::Node& quantize);

/// Q(f(DQ(x))) -> a table look-up, for an element-wise f, or x times one, as SiLU is.
ir::Outcome tabulate(const ir::Node& quantize);

/// clamp(Conv(x)) -> Conv(x) with the clamp in its epilogue, in float or on integers. Also for the
/// integer ConvTranspose.
ir::Outcome fuse_clamp_into_conv(const ir::Node& clamp);

/// Runs convolutions and pools channels-last between two Transposes, and moves those down through the ops that
/// do not care, until they meet and cancel.
void keep_channels_last(ir::Model& model);

/// Whether each output element depends only on the same element of input 0, by one rule for all of them.
bool is_pointwise(const ir::Node& node);

/// From [batch, channels, spatial...] to [batch, spatial..., channels], and back.
Shape to_channels_last(std::size_t rank);
Shape to_channels_first(std::size_t rank);

/// All of the above, around qdq::fuse_group, fuse_private_group, and the rules of layer_steps.h,
/// transformer_steps.h, decoder_steps.h, size_steps.h, image_steps.h and chains.h.
void lower(ir::Model& model);

}  // namespace qfuse::runtime
