#include "runtime/lowering.h"

#include "core/convert.h"
#include "graph/op_facts.h"
#include "qdq/fusion.h"
#include "qdq/quantizer_nodes.h"
#include "runtime/registry.h"

namespace qfuse::runtime {

bool is_pointwise(const ir::Node& node) {
  if (std::ranges::none_of(unary_ops(), [&](const OpEntry& entry) { return node.is(entry.op, entry.domain); }))
    return false;
  return std::all_of(node.inputs().begin() + 1, node.inputs().end(), [](const ir::Value* input) {
    return !input || (input->constant() && input->constant()->size() == 1);
  });
}

ir::Outcome move_clamp_behind_quantize(const ir::Node& quantize) {
  const ir::Node* clamp = qdq::is_quantize(quantize) && quantize.input(0) ? quantize.input(0)->producer() : nullptr;
  const std::optional<Range> bounds = clamp ? ir::clamp_bounds(*clamp) : std::nullopt;
  const std::optional<QuantParams> params = bounds ? qdq::activation_params(&quantize) : std::nullopt;
  if (!bounds || !params) return ir::no_match;
  ir::Patch patch;
  ir::NodeSpec early = quantize.spec();
  early.inputs[0] = clamp->input(0);
  const ir::Value* integers = patch.compute(quantize.output()->name(), std::move(early), quantize.output()->type);
  const auto bound = [&](float value) {
    return patch.constant("bound", converted(scalar_tensor(params->quantize(value)), params->type));
  };
  patch.add({.op = "Clip",
             .inputs = {integers, bound(bounds->min), bound(bounds->max)},
             .outputs = quantize.outputs(),
             .name = clamp->name()});
  return patch;
}

ir::Outcome tabulate(const ir::Node& quantize) {
  const ir::Node* function = qdq::is_quantize(quantize) && quantize.input(0) ? quantize.input(0)->producer() : nullptr;
  if (!function || !is_pointwise(*function)) return ir::no_match;
  const ir::Node* dequantize = qdq::dequantize_of(function->input(0));
  const std::optional<QuantParams> from = qdq::activation_params(dequantize), to = qdq::activation_params(&quantize);
  if (!from || !to) return ir::no_match;

  Tensor every_byte(from->type, {256});
  for (int bits = 0; bits < 256; ++bits) every_byte.bytes()[bits] = static_cast<std::byte>(bits);
  const Tensor arguments = dequantized(every_byte, *from);
  std::vector<const Tensor*> inputs{&arguments};
  for (std::size_t i = 1; i < function->inputs().size(); ++i) inputs.push_back(function->constant_input(i));
  const Tensor table = quantized(evaluate(*function, inputs)[0], *to);

  ir::Patch patch;
  patch.add({.op = "Table",
             .inputs = {dequantize->input(0), patch.constant("table", table)},
             .outputs = quantize.outputs(),
             .domain = kPrivate,
             .name = function->name()});
  return patch;
}

ir::Outcome fuse_clamp_into_conv(const ir::Node& clamp) {
  const std::optional<Range> bounds = ir::clamp_bounds(clamp);
  const ir::Node* conv = bounds && clamp.input(0)->sole_consumer() ? clamp.input(0)->producer() : nullptr;
  if (!bounds || !conv || !(conv->is("Conv") || conv->is("QLinearConv"))) return ir::no_match;
  if (conv->spec().attributes.contains(kClampMin) || !(bounds->min <= bounds->max)) return ir::no_match;
  ir::NodeSpec spec = conv->spec();
  spec.attributes[kClampMin] = bounds->min;
  spec.attributes[kClampMax] = bounds->max;
  spec.outputs = clamp.outputs();
  return ir::replacement_node(std::move(spec));
}

void lower(ir::Model& model) {
  ir::rewrite(model, {qdq::drop_redundant_clamp, move_clamp_behind_quantize, qdq::cancel_requantize});
  ir::rewrite(model, {qdq::fuse_group});
  ir::rewrite(model, {tabulate, fuse_clamp_into_conv});
  keep_channels_last(model);
}

}  // namespace qfuse::runtime
