#include "targets/operands.h"

#include "core/convert.h"
#include "core/element_type.h"
#include "core/shape.h"
#include "core/strided.h"
#include "qdq/op_table.h"

namespace qfuse::targets {
namespace {

bool is_constant(const ir::Value& value) {
  const ir::Node* dequantize = qdq::dequantize_of(&value);
  return (dequantize ? *dequantize->input(0) : value).constant() != nullptr;
}

}  // namespace

bool is_layer(const ir::Node& node) { return qdq::has_role(node, qdq::Role::layer); }

bool moves_data(const ir::Node& node) { return qdq::has_role(node, qdq::Role::movement); }

bool is_fused_op(const ir::Node& node) {
  const ir::OpTraits* layer = integer_layer(node);
  return layer ? layer->integer_form == "qoperator" : node.op().starts_with("QLinear");
}

bool is_dynamic_or_packed_op(const ir::Node& node) {
  const ir::OpTraits* layer = integer_layer(node);
  return layer ? layer->integer_form != "qoperator"
               : node.is("DynamicQuantizeLinear") || node.is("GatherBlockQuantized", ir::kMicrosoft);
}

ElementType integer_type(const ir::Node& quantizer) {
  const ir::Value* zero_point = quantizer.input(2);
  if (zero_point && zero_point->type.element != ElementType::undefined) return zero_point->type.element;
  const ir::Node* quantize = qdq::is_quantize(quantizer) ? &quantizer : quantizer.input(0)->producer();
  if (!quantize || !qdq::is_quantize(*quantize)) return quantizer.input(0)->type.element;
  if (quantize->input(2)) return quantize->input(2)->type.element;
  const auto requested = static_cast<ElementType>(quantize->integer("output_dtype", 0));
  return requested == ElementType::undefined ? ElementType::uint8 : requested;
}

bool is_per_tensor(const ir::Node& quantizer) {
  const auto& shape = quantizer.input(1)->type.shape;
  return !is_blocked(quantizer) &&
         (!shape || std::ranges::all_of(*shape, [](const ir::Dim& dim) { return dim.size == 1; }));
}

bool is_blocked(const ir::Node& quantizer) { return quantizer.integer("block_size", 0) != 0; }

bool has_offset(const ir::Node& quantizer) {
  const Tensor* zero_points = quantizer.constant_input(2);
  if (!zero_points) return quantizer.input(2) != nullptr;
  return std::ranges::any_of(to_vector<float>(*zero_points), [](float value) { return value != 0; });
}

const ir::Node* dequantize_before(const ir::Node& node, std::size_t index) {
  const ir::Node* dequantize = qdq::dequantize_of(node.input(index));
  return dequantize && &dequantize->graph() == &node.graph() ? dequantize : nullptr;
}

const ir::Node* dequantize_above(const ir::Value* value, bool (*commutes)(const ir::Node&)) {
  while (value->producer() && commutes(*value->producer())) value = value->producer()->input(0);
  return qdq::dequantize_of(value);
}

bool scales_outputs(const ir::Node& layer, const ir::Node& weight) {
  if (is_per_tensor(weight)) return true;
  const std::optional<std::size_t> rank = weight.input(0)->rank();
  if (is_blocked(weight) || !rank) return false;
  const std::size_t axis = resolve_axis(weight.integer("axis", 1), *rank);
  if (layer.is("MatMul")) return *rank > 1 && axis + 1 == *rank;
  const bool outputs_first = layer.is("Conv") || layer.integer("transB", 0) != 0;
  return axis == (outputs_first ? 0 : 1);
}

bool is_depthwise(const ir::Node& conv, const Shape& weight) {
  return weight.size() > 2 && weight[1] == 1 && weight[0] == conv.integer("group", 1);
}

bool has_scale_of_sums(const ir::Node& bias, const ir::Node& input, const ir::Node& weight) {
  constexpr float kAbsoluteSlack = 1e-6F, kRelativeSlack = 0.01F;  // ONNX Runtime's
  const Tensor *stated = bias.constant_input(1), *first = input.constant_input(1), *second = weight.constant_input(1);
  if (!stated || !first || !second || first->size() != 1) return true;
  const std::vector<float> actual = to_vector<float>(*stated), factors = to_vector<float>(*second);
  if (actual.size() != factors.size() && actual.size() != 1 && factors.size() != 1) return false;
  if (actual.empty() || factors.empty()) return false;
  const auto input_scale = to_scalar<float>(*first);
  for (std::size_t i = 0; i < std::max(actual.size(), factors.size()); ++i) {
    const float expected = input_scale * factors[i % factors.size()];
    if (std::abs(actual[i % actual.size()] - expected) > kAbsoluteSlack + kRelativeSlack * std::abs(expected))
      return false;
  }
  return true;
}

Verdict missing_operand(const ir::Node& layer, const ir::Node* input, const ir::Node* weight) {
  if (input && weight) return std::nullopt;
  if (!is_constant(*layer.input(0)) && !is_constant(*layer.input(1)) && !input && !weight)
    return in_float("it multiplies two activations that are not quantized", Cure::none);
  if (weight) return in_float("its input does not come from a DQ");
  return in_float(input ? "its second operand does not come from a DQ" : "it is not quantized");
}

bool is_redundant_clamp(const ir::Node& node) {
  const ir::Node* quantize = qdq::quantize_of(node.output());
  return quantize && std::holds_alternative<ir::Patch>(qdq::drop_redundant_clamp(*quantize));
}

ir::Outcome fold_weight_transpose(const ir::Node& transpose) {
  const ir::Node* dequantize = transpose.is("Transpose") ? dequantize_before(transpose, 0) : nullptr;
  const Tensor* weight = dequantize ? dequantize->constant_input(0) : nullptr;
  if (!weight || is_blocked(*dequantize)) return ir::no_match;
  Shape reversed = all_axes(weight->rank());
  std::ranges::reverse(reversed);
  const Shape order = transpose.attribute("perm", reversed);
  if (!std::ranges::is_permutation(order, reversed)) fail_input("perm does not fit a rank of {}", weight->rank());

  ir::NodeSpec spec = dequantize->spec();
  if (!is_per_tensor(*dequantize)) {
    const auto axis = static_cast<std::int64_t>(resolve_axis(dequantize->integer("axis", 1), weight->rank()));
    spec.attributes["axis"] = static_cast<std::int64_t>(std::ranges::find(order, axis) - order.begin());
  }
  const Tensor unpacked = bits_of(weight->type()) < 8 ? converted(*weight, ElementType::float32) : *weight;
  ir::Patch patch;
  spec.inputs[0] = patch.constant(spec.inputs[0]->name(), converted(transposed(unpacked, order), weight->type()));
  spec.outputs = transpose.outputs();
  patch.add(std::move(spec));
  return patch;
}

}  // namespace qfuse::targets
