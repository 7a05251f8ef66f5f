// Facts about standard ops that several rules need.
#pragma once

#include "core/quant_params.h"
#include "ir/ir.h"

namespace qfuse::ir {

/// The bounds of a Relu, or of a Clip whose bounds are constant. An absent bound is infinite.
std::optional<Range> clamp_bounds(const Node& node);

/// Null unless that input is a float32 constant.
const Tensor* float_constant(const Node& node, std::size_t index);

/// The initializer that a value is, or the tensor of its Constant node. Null for any other.
const Tensor* stored_tensor(const Value& value);

/// How the weight of a Conv, ConvTranspose, Gemm or MatMul, which is input 1, maps to its output channels.
struct WeightLayout {
  std::size_t axis;       // of the weight: along it lie the output channels, or those of one group
  std::int64_t channels;  // of the output
};

/// Empty for another op, or a weight whose rank gives it no channel axis.
std::optional<WeightLayout> weight_layout(const Node& layer, const Shape& weight);

/// The values of a constant that varies only along the channels of a tensor, and does not enlarge that tensor when
/// it is broadcast. The channels are followed by `trailing_axes` more axes.
std::optional<std::vector<float>> per_channel_values(const Tensor& constant, std::size_t tensor_rank,
                                                     std::size_t trailing_axes, std::int64_t channels);

}  // namespace qfuse::ir
