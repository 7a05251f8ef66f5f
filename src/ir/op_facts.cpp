#include "ir/op_facts.h"

#include <limits>

#include "core/convert.h"

namespace qfuse::ir {

std::optional<Range> clamp_bounds(const Node& node) {
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  if (node.is("Relu")) return Range{0, kInfinity};
  if (!node.is("Clip")) return std::nullopt;
  const Tensor *min = node.constant_input(1), *max = node.constant_input(2);
  if ((node.input(1) && !min) || (node.input(2) && !max)) return std::nullopt;
  return Range{min ? to_scalar<float>(*min) : -kInfinity, max ? to_scalar<float>(*max) : kInfinity};
}

const Tensor* float_constant(const Node& node, std::size_t index) {
  const Tensor* constant = node.constant_input(index);
  return constant && constant->type() == ElementType::float32 ? constant : nullptr;
}

const Tensor* stored_tensor(const Value& value) {
  const Node* constant = value.produced_by("Constant");
  if (!constant || constant->spec().attributes.empty()) return value.constant();
  return std::get_if<Tensor>(&constant->spec().attributes.begin()->second);
}

std::optional<WeightLayout> weight_layout(const Node& layer, const Shape& weight) {
  const std::size_t rank = weight.size();
  if (layer.is("Conv") && rank >= 3) return WeightLayout{0, weight[0]};
  if (layer.is("ConvTranspose") && rank >= 3) {
    const std::int64_t groups = layer.integer("group", 1);
    if (groups < 1 || groups > weight[0] || weight[0] % groups != 0) {
      fail_input("{} groups do not divide {} input channels", groups, weight[0]);
    }
    return WeightLayout{1, weight[1] * groups};
  }
  if (layer.is("Gemm") && rank == 2) {
    const std::size_t axis = layer.integer("transB", 0) != 0 ? 0 : 1;
    return WeightLayout{axis, weight[axis]};
  }
  if (layer.is("MatMul") && rank >= 2) return WeightLayout{rank - 1, weight.back()};
  return std::nullopt;
}

std::optional<std::vector<float>> per_channel_values(const Tensor& constant, std::size_t tensor_rank,
                                                     std::size_t trailing_axes, std::int64_t channels) {
  if (constant.type() != ElementType::float32 || constant.rank() > tensor_rank) return std::nullopt;
  if (constant.size() == 1) return std::vector(channels, to_scalar<float>(constant));
  if (constant.rank() <= trailing_axes || constant.shape()[constant.rank() - 1 - trailing_axes] != channels ||
      static_cast<std::int64_t>(constant.size()) != channels) {
    return std::nullopt;
  }
  return to_vector<float>(constant);
}

}  // namespace qfuse::ir
