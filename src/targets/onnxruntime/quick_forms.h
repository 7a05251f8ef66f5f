// Other ways to write what a QDQ model computes, which ONNX Runtime runs faster.
#pragma once

#include "ir/ir.h"
#include "qdq/channel_regions.h"

namespace qfuse::targets::onnxruntime {

/// The quick kernel for a depthwise Conv on integers takes multiples of this many channels.
inline constexpr std::int64_t kDepthwiseChannels = 16;

/// How many channels the region gets if a depthwise Conv in it is on integers.
std::int64_t padded_channels(const qdq::ChannelRegion& region);

/// For a Conv with several filters for each single input channel, which has no quick kernel: their number. Else 1.
std::int64_t depth_multiplier(const ir::Node& node);

/// - HardSigmoid becomes a QLinearAdd whose result saturates, and HardSwish that and a QLinearMul.
/// - A SiLU in float after a DQ gets an input that lets it become one op.
/// - A MaxPool in float before a Q stays float.
/// - A Conv with a depth multiplier becomes a Gather that repeats the channels, and a depthwise Conv.
/// - Channel regions are padded.
///
/// Only the gate of a HardSwish gains a rounding, to 1/255, which is far below the step of its result.
void use_quick_forms(ir::Model& model);

}  // namespace qfuse::targets::onnxruntime
