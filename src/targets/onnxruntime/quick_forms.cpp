#include "targets/onnxruntime/quick_forms.h"

#include <algorithm>

#include "core/convert.h"
#include "core/shape.h"
#include "ir/known_shapes.h"
#include "ir/rewrite.h"
#include "qdq/folded_weights.h"
#include "qdq/op_table.h"
#include "qdq/quantizer_nodes.h"
#include "qdq/restate.h"

namespace qfuse::targets::onnxruntime {
namespace {

ir::NodeSpec conversion_with(const char* op, const ir::Value* from, const QuantParams& params, ir::Patch& patch) {
  return {op,
          {from, patch.constant("gate_scale", scale_tensor(params)),
           patch.constant("gate_zero_point", zero_point_tensor(params))}};
}

/// Empty unless the node stands between a DQ and a Q of uint8.
std::optional<QuantParams> unsigned_input_of(const ir::Node& node) {
  const auto input = qdq::activation_params(qdq::dequantize_of(node.input(0))),
             output = qdq::activation_params(qdq::quantize_of(node.output()));
  return input && output && input->type == ElementType::uint8 && output->type == ElementType::uint8 ? input
                                                                                                    : std::nullopt;
}

/// alpha * x + beta, where the factor is a part of the scale with which the node's input is read.
ir::NodeSpec slope_of(const ir::Node& node, QuantParams input, float alpha, float beta, ir::Patch& patch) {
  input.scales[0] *= alpha;
  const auto real = [&](const ir::Value* integers, const QuantParams& params) {
    return patch.compute("gate", conversion_with("DequantizeLinear", integers, params, patch), {ElementType::float32});
  };
  return {.op = "Add",
          .inputs = {
              real(node.input(0)->producer()->input(0), input),
              real(patch.constant("gate_offset", scalar_tensor(std::uint8_t{1})), {ElementType::uint8, {beta}, {0}})}};
}

ir::Outcome hard_sigmoid_as_add(const ir::Node& node) {
  const auto input = node.is("HardSigmoid") ? unsigned_input_of(node) : std::nullopt;
  const float alpha = node.attribute("alpha", 0.2F), beta = node.attribute("beta", 0.5F);
  if (!input || !(alpha > 0 && beta > 0)) return ir::no_match;
  const QuantParams output = qdq::activation_params(qdq::quantize_of(node.output())).value_or(*input);
  if (IntegerRange{output.quantize(0), output.quantize(1)} != limits_of(output.type)) return ir::no_match;
  ir::Patch patch;
  ir::NodeSpec add = slope_of(node, *input, alpha, beta, patch);
  add.outputs = node.outputs();
  add.name = node.name();
  patch.add(std::move(add));
  return patch;
}

ir::Outcome hard_swish_as_add_and_mul(const ir::Node& node) {
  const auto input = node.is("HardSwish") ? unsigned_input_of(node) : std::nullopt;
  if (!input) return ir::no_match;
  const QuantParams unit = params_for_range({0, 1}, {});
  ir::Patch patch;
  const ir::Value* gate = patch.compute("gate", slope_of(node, *input, 1.0F / 6, 0.5F, patch), {ElementType::float32});
  gate = patch.compute("gate", conversion_with("QuantizeLinear", gate, unit, patch), {ElementType::uint8});
  gate = patch.compute("gate", conversion_with("DequantizeLinear", gate, unit, patch), {ElementType::float32});
  patch.add({.op = "Mul", .inputs = {node.input(0), gate}, .outputs = node.outputs(), .name = node.name()});
  return patch;
}

/// Each reader of a DQ gets its own copy, which hides that the Sigmoid and the Mul have one input.
ir::Outcome join_silu_input(const ir::Node& sigmoid) {
  const ir::Value* input = sigmoid.input(0);
  const ir::Node* gating =
      sigmoid.is("Sigmoid") && qdq::dequantize_of(input) ? sigmoid.output()->sole_consumer() : nullptr;
  if (!gating || !gating->is("Mul") || std::ranges::count(gating->inputs(), input) == 0) return ir::no_match;
  ir::Patch patch;
  const ir::Value* joined = patch.compute(input->name(), {.op = "Sum", .inputs = {input}}, input->type);
  patch.set_input(sigmoid, 0, joined);
  patch.set_input(*gating, gating->input(0) == input ? 0 : 1, joined);
  return patch;
}

/// ONNX Runtime would move the Q before the MaxPool, which then gets its slowest kernel.
ir::Outcome keep_max_pool_in_float(const ir::Node& quantize) {
  const ir::Node* source = qdq::is_quantize(quantize) ? quantize.input(0)->producer() : nullptr;
  while (source && !source->is("MaxPool") && has_role(*source, qdq::Role::movement))
    source = source->input(0)->producer();
  if (!source || !source->is("MaxPool") || qdq::dequantize_of(source->input(0))) return ir::no_match;
  const ir::Value* input = quantize.input(0);
  ir::Patch patch;
  patch.set_input(quantize, 0, patch.compute(input->name(), {.op = "Sum", .inputs = {input}}, input->type));
  return patch;
}

ir::Outcome repeat_depthwise_input(const ir::Node& conv) {
  const std::int64_t multiplier = depth_multiplier(conv);
  if (multiplier == 1) return ir::no_match;
  Shape sources(conv.integer("group", 1) * multiplier);
  for (std::int64_t channel = 0; channel < std::ssize(sources); ++channel) sources[channel] = channel / multiplier;
  ir::Patch patch;
  ir::NodeSpec spec = conv.spec();
  const ir::Value& input = *conv.input(0);
  const ir::NodeSpec gather{.op = "Gather",
                            .inputs = {&input, patch.constant(input.name() + "_sources", vector_tensor(sources))},
                            .attributes = {{"axis", std::int64_t{1}}}};
  spec.inputs[0] = patch.compute(input.name() + "_repeated", gather, {ElementType::float32});
  if (const auto params = qdq::activation_params(qdq::dequantize_of(&input)))
    spec.inputs[0] = qdq::rounded(spec.inputs[0], *input.producer(), params->type, patch);
  spec.attributes["group"] = std::int64_t{std::ssize(sources)};
  patch.add(std::move(spec));
  return patch;
}

}  // namespace

std::int64_t padded_channels(const qdq::ChannelRegion& region) {
  const std::int64_t padded = round_up(region.channels, kDepthwiseChannels);
  // With more than a third added, the region's other nodes lose what the depthwise ones gain. An odd number would
  // change which weights are paired.
  return 3 * padded <= 4 * region.channels && region.channels % 2 == 0 ? padded : region.channels;
}

std::int64_t depth_multiplier(const ir::Node& node) {
  if (!node.is("Conv")) return 1;
  const ir::Node* dequantize = qdq::dequantize_of(node.input(1));
  const Tensor* weight = dequantize ? dequantize->constant_input(0) : node.constant_input(1);
  const std::int64_t groups = node.integer("group", 1);
  const bool has_one =
      weight && weight->rank() == 4 && weight->shape()[1] == 1 && groups > 1 && weight->shape()[0] % groups == 0;
  return has_one && weight->shape()[0] > 0 && weight->shape()[0] % kDepthwiseChannels == 0 ? weight->shape()[0] / groups
                                                                                           : 1;
}

void use_quick_forms(ir::Model& model) {
  const auto is_on_integers = [](const ir::Node* conv) {
    const ir::Node* weight = qdq::dequantize_of(conv->input(1));
    return qdq::dequantize_of(conv->input(0)) && weight && !qdq::folds(weight);
  };
  for (const qdq::ChannelRegion& region : qdq::find_channel_regions(model.graph())) {
    if (padded_channels(region) > region.channels && std::ranges::any_of(region.depthwise, is_on_integers))
      qdq::resize_channels(model, region, padded_channels(region));
  }
  ir::rewrite(model, {hard_sigmoid_as_add, hard_swish_as_add_and_mul, join_silu_input, keep_max_pool_in_float,
                      repeat_depthwise_input});
}

}  // namespace qfuse::targets::onnxruntime
