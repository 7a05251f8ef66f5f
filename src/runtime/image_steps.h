// The executor's private rules that give the parts of an image network the forms of its fastest kernels.
#pragma once

#include "ir/rewrite.h"

namespace qfuse::runtime {

/// A ConvTranspose whose windows tile its output -> a 1x1 Conv and a DepthToSpace.
ir::Outcome tile_conv_transpose(const ir::Node& node);

/// Q(move(x)) -> move(Q(x)), so that bytes are moved, and the Q meets the layer before. A pointwise op passes a
/// DepthToSpace likewise. Exact.
ir::Outcome compute_before_moving(const ir::Node& node);

/// Reshapes and Transposes that only pick an image's channels, as a shuffle does -> Gather. It takes fixed shapes.
ir::Outcome gather_shuffled_channels(const ir::Node& last);

/// A channels-last depthwise convolution with several outputs for each input -> one on repeated channels.
ir::Outcome repeat_depthwise_inputs(const ir::Node& conv);

}  // namespace qfuse::runtime
