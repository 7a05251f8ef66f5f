#include "qdq/quantizer_nodes.h"

#include "core/element_type.h"
#include "ir/op_facts.h"

namespace qfuse::qdq {
namespace {

bool is_in_either_domain(const ir::Node& node, std::string_view op) {
  return node.is(op) || node.is(op, ir::kMicrosoft);
}

bool is_plain_integer(ElementType type) { return bits_of(type) >= 8 && !is_floating(type); }

}  // namespace

bool is_quantize(const ir::Node& node) { return is_in_either_domain(node, "QuantizeLinear"); }

bool is_dequantize(const ir::Node& node) { return is_in_either_domain(node, "DequantizeLinear"); }

const ir::Node* dequantize_of(const ir::Value* value) {
  return value && value->producer() && is_dequantize(*value->producer()) ? value->producer() : nullptr;
}

const ir::Node* quantize_of(const ir::Value* value) {
  const ir::Node* reader = value ? value->sole_consumer() : nullptr;
  return reader && is_quantize(*reader) && reader->input(0) == value ? reader : nullptr;
}

std::optional<QuantParams> constant_params(const ir::Node& node) {
  const Tensor *scale = ir::float_constant(node, 1), *zero_point = node.constant_input(2);
  if (!node.input(0) || !node.output() || !scale || (node.input(2) && !zero_point)) return std::nullopt;
  if (node.integer("block_size", 0) != 0 || node.integer("precision", 0) > 1) return std::nullopt;
  const auto requested = static_cast<ElementType>(node.integer("output_dtype", 0));
  ElementType type = node.input(0)->type.element;
  if (is_quantize(node)) {
    type = requested == ElementType::undefined ? ElementType::uint8 : requested;
  } else if (requested != ElementType::undefined && requested != ElementType::float32) {
    return std::nullopt;
  }
  if (!is_plain_integer(zero_point ? zero_point->type() : type)) return std::nullopt;
  QuantParams params = read_params(*scale, zero_point, type, node.integer("axis", 1));
  const bool positive =
      std::ranges::all_of(params.scales, [](float value) { return value > 0 && std::isfinite(value); });
  return positive ? std::optional(std::move(params)) : std::nullopt;
}

std::optional<QuantParams> tensor_params(const ir::Node* node) {
  std::optional<QuantParams> params = node ? constant_params(*node) : std::nullopt;
  return params && params->per_tensor() && bits_of(params->type) <= 16 ? params : std::nullopt;
}

std::optional<QuantParams> activation_params(const ir::Node* node) {
  std::optional<QuantParams> params = tensor_params(node);
  return params && is_8_bit(params->type) ? params : std::nullopt;
}

QuantParams bias_params(float input_scale, const QuantParams& weight) {
  QuantParams params{ElementType::int32, weight.scales, std::vector(weight.scales.size(), 0)};
  for (float& scale : params.scales) scale *= input_scale;
  return params;
}

ir::Outcome drop_redundant_clamp(const ir::Node& quantize) {
  const ir::Node* clamp = is_quantize(quantize) && quantize.input(0) ? quantize.input(0)->producer() : nullptr;
  const std::optional<Range> bounds = clamp ? ir::clamp_bounds(*clamp) : std::nullopt;
  if (!bounds) return ir::no_match;
  const std::optional<QuantParams> params = tensor_params(&quantize);
  if (!params) return ir::Declined{"the quantizer has no single constant scale"};
  if (IntegerRange{params->quantize(bounds->min), params->quantize(bounds->max)} != limits_of(params->type)) {
    return ir::Declined{"the quantizer's range reaches past the clamp's"};
  }
  ir::Patch patch;
  patch.set_input(quantize, 0, clamp->input(0));
  return patch;
}

ir::Outcome cancel_requantize(const ir::Node& quantize) {
  const ir::Node* dequantize = is_quantize(quantize) ? dequantize_of(quantize.input(0)) : nullptr;
  const std::optional<QuantParams> params = tensor_params(dequantize);
  if (!params || params != tensor_params(&quantize)) return ir::no_match;
  ir::Patch patch;
  patch.replace(*quantize.output(), *dequantize->input(0));
  return patch;
}

}  // namespace qfuse::qdq
