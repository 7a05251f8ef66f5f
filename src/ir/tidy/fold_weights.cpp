// The tidying rules that fold constant arithmetic into a layer's weight and bias.
#include <cmath>

#include "core/convert.h"
#include "core/shape.h"
#include "core/strided.h"
#include "ir/op_facts.h"
#include "ir/tidy.h"

namespace qfuse::ir {
namespace {

/// y = x * scale + shift, per channel.
struct ChannelAffine {
  std::vector<float> scale;
  std::vector<float> shift;
};

std::optional<ChannelAffine> batch_norm_affine(const Node& norm, std::int64_t channels) {
  if (norm.integer("training_mode", 0) != 0 || norm.outputs().size() > 1) return std::nullopt;
  std::span<const float> operands[4];
  for (std::size_t i = 0; i < 4; ++i) {
    const Tensor* operand = float_constant(norm, i + 1);
    if (!operand || operand->shape() != Shape{channels}) return std::nullopt;
    operands[i] = operand->values<float>();
  }
  const auto& [gain, offset, mean, variance] = operands;
  ChannelAffine affine;
  for (std::int64_t c = 0; c < channels; ++c) {
    const double scale = gain[c] / std::sqrt(static_cast<double>(variance[c]) + norm.attribute("epsilon", 1e-5F));
    affine.scale.push_back(static_cast<float>(scale));
    affine.shift.push_back(static_cast<float>(offset[c] - mean[c] * scale));
  }
  return affine;
}

/// The layer's output has its weight's rank, with the channels on axis 1.
std::optional<ChannelAffine> affine_of(const Node& node, std::size_t data_index, std::size_t rank,
                                       std::int64_t channels) {
  if (node.is("BatchNormalization")) return batch_norm_affine(node, channels);
  const Tensor* constant = node.constant_input(1 - data_index);
  const auto values = constant ? per_channel_values(*constant, rank, rank - 2, channels) : std::nullopt;
  if (!values) return std::nullopt;
  return node.is("Add") ? ChannelAffine{{}, *values} : ChannelAffine{*values, {}};
}

Tensor scale_channels(const Tensor& weight, const WeightLayout& layout, const std::vector<float>& scales) {
  Tensor result = weight.clone();
  const std::span<float> values = result.values<float>();
  // Only a ConvTranspose has more channels than its axis is long. Its groups follow each other on axis 0.
  const std::int64_t per_group = weight.shape()[layout.axis];
  const std::int64_t group_size = std::ssize(values) / (layout.channels / per_group);
  for_each_channel_run(weight.shape(), layout.axis, [&](std::int64_t channel, std::int64_t begin, std::int64_t end) {
    for (auto i = begin; i < end; ++i) values[i] *= scales[begin / group_size * per_group + channel];
  });
  return result;
}

Tensor scaled(const Tensor& tensor, float factor) {
  Tensor result = tensor.clone();
  for (float& value : result.values<float>()) value *= factor;
  return result;
}

bool has_unit_factors(const Node& gemm) {
  return gemm.attribute("alpha", 1.0F) == 1 && gemm.attribute("beta", 1.0F) == 1;
}

/// The index of the input of an Add or Mul that is not the constant.
std::size_t data_index_of(const Node& node) { return !node.is("BatchNormalization") && node.constant_input(0) ? 1 : 0; }

}  // namespace

Outcome fold_channel_affine(const Node& node) {
  if (!node.is("BatchNormalization") && !node.is("Add") && !node.is("Mul")) return no_match;
  const Value& data = *node.input(data_index_of(node));
  const Node* layer = data.producer();
  const Tensor* weight = layer && !layer->is("MatMul") ? float_constant(*layer, 1) : nullptr;
  const auto layout = weight && weight->size() > 0 ? weight_layout(*layer, weight->shape()) : std::nullopt;
  if (!layout) return no_match;
  const auto affine = affine_of(node, data_index_of(node), weight->rank(), layout->channels);
  if (!affine) return no_match;
  if (!data.sole_consumer()) return Declined{"the layer's own result is needed too"};
  const Tensor* old_bias = float_constant(*layer, 2);
  if (!has_unit_factors(*layer) || (layer->input(2) && (!old_bias || old_bias->shape() != Shape{layout->channels}))) {
    return Declined{"the layer's bias is not a constant vector"};
  }

  Patch patch;
  NodeSpec spec = layer->spec();
  spec.outputs = {node.output()};
  spec.inputs.resize(3);
  std::vector<float> bias = old_bias ? to_vector<float>(*old_bias) : std::vector<float>(layout->channels);
  for (std::size_t c = 0; c < affine->scale.size(); ++c) bias[c] *= affine->scale[c];
  for (std::size_t c = 0; c < affine->shift.size(); ++c) bias[c] += affine->shift[c];
  if (!all_finite(vector_tensor(bias))) return Declined{"its constants are not finite"};
  const std::string& name = layer->input(1)->name();
  if (!affine->scale.empty()) spec.inputs[1] = patch.constant(name, scale_channels(*weight, *layout, affine->scale));
  if (old_bias || !affine->shift.empty()) spec.inputs[2] = patch.constant(name + "_bias", vector_tensor(bias));
  patch.add(std::move(spec));
  return patch;
}

Outcome fold_bias_into_gemm(const Node& add) {
  if (!add.is("Add")) return no_match;
  const Value &data = *add.input(data_index_of(add)), &bias = *add.input(1 - data_index_of(add));
  const Node* layer = data.produced_by("MatMul");
  const Tensor* weight = layer ? float_constant(*layer, 1) : nullptr;
  if (!weight || weight->rank() != 2 || !bias.constant() ||
      !per_channel_values(*bias.constant(), 2, 0, weight->shape()[1])) {
    return no_match;
  }
  if (layer->input(0)->rank() != 2) return Declined{"the input is not known to be a matrix"};
  if (!data.sole_consumer()) return Declined{"the layer's own result is needed too"};
  NodeSpec spec = layer->spec();
  spec.op = "Gemm";
  spec.inputs.push_back(&bias);
  spec.outputs = add.outputs();
  return replacement_node(std::move(spec));
}

Outcome normalize_gemm(const Node& gemm) {
  const Tensor* weight = gemm.is("Gemm") ? float_constant(gemm, 1) : nullptr;
  const auto layout = weight ? weight_layout(gemm, weight->shape()) : std::nullopt;
  if (!layout) return no_match;
  const Value* addend = gemm.input(2);
  // A bias behind a DequantizeLinear is in the right form already.
  const bool plain_bias = !addend || addend->produced_by("DequantizeLinear") ||
                          (addend->constant() && addend->constant()->shape() == Shape{layout->channels});
  if (has_unit_factors(gemm) && plain_bias) return no_match;

  Patch patch;
  NodeSpec spec = gemm.spec();
  spec.attributes.erase("alpha");
  spec.attributes.erase("beta");
  spec.inputs.resize(2);
  const float alpha = gemm.attribute("alpha", 1.0F), beta = gemm.attribute("beta", 1.0F);
  if (alpha != 1) spec.inputs[1] = patch.constant(gemm.input(1)->name(), scaled(*weight, alpha));
  if (beta == 0) addend = nullptr;
  const auto bias =
      addend && addend->constant() ? per_channel_values(*addend->constant(), 2, 0, layout->channels) : std::nullopt;
  if (bias) spec.inputs.push_back(patch.constant(addend->name(), scaled(vector_tensor(*bias), beta)));
  if (bias || !addend) {
    patch.add(std::move(spec));
    return patch;
  }
  const Value* product = patch.compute(gemm.output()->name() + "_product", std::move(spec), gemm.output()->type);
  if (beta != 1) {
    const Value* factor = patch.constant("beta", scalar_tensor(beta));
    addend = patch.compute(addend->name() + "_scaled", {.op = "Mul", .inputs = {addend, factor}}, addend->type);
  }
  patch.add({.op = "Add", .inputs = {product, addend}, .outputs = gemm.outputs()});
  return patch;
}

}  // namespace qfuse::ir
