// The rules of ONNX Runtime's QNN provider with the HTP backend. It gets the graph after the basic level.
#include "core/element_type.h"
#include "ir/known_shapes.h"
#include "ir/queries.h"
#include "qdq/data_flow.h"
#include "targets/onnxruntime/optimizer.h"
#include "targets/operands.h"
#include "targets/plain_forms.h"
#include "targets/qnn/ops.h"
#include "targets/qnn/target.h"

namespace qfuse::targets::qnn {
namespace {

/// Their operands must all have the type of the result.
constexpr std::string_view kOneType[] = {"Add", "Concat", "Div", "Max", "Min", "Mul", "Sub", "Where"};

/// The DQs and Qs around a node, with null for each float value that has none.
struct Unit {
  std::vector<const ir::Node*> inputs, outputs;
};

/// Whether the node is a Relu or Clip that changes nothing, within the group of the op before it.
bool is_absorbed(const ir::Node& node) {
  return is_redundant_clamp(node) && node.input(0)->producer() && node.input(0)->sole_consumer();
}

const ir::Node* quantize_after(const ir::Value& value) {
  const ir::Node* reader = value.sole_consumer();
  return qdq::quantize_of(reader && is_absorbed(*reader) ? reader->output() : &value);
}

Unit unit_of(const ir::Node& node) {
  Unit unit;
  for (std::size_t index = 0; index < node.inputs().size() && !qdq::steers({&node, index}); ++index) {
    const ir::Node* dequantize = dequantize_before(node, index);
    if (dequantize || (node.input(index) && is_floating(node.input(index)->type.element)))
      unit.inputs.push_back(dequantize);
  }
  for (const ir::Value* output : node.outputs()) {
    if (!ir::is_used(output)) continue;
    const ir::Node* quantize = quantize_after(*output);
    if (quantize || is_floating(output->type.element) || is_layer(node)) unit.outputs.push_back(quantize);
  }
  return unit;
}

Verdict judge_quantize(const ir::Node& node) {
  const ElementType type = integer_type(node);
  if (!kSpec.takes_activations(type))
    return refused(text("it gives {}, and activations must be one of {}", type, listed(kSpec.activation_types)),
                   type == ElementType::int8 ? Cure::convert : Cure::quantize);
  if (!is_per_tensor(node) || !node.constant_input(1))
    return refused("an activation must have a single, constant scale");
  return std::nullopt;
}

Verdict judge_operands(const ir::Node& layer) {
  const ir::Node &input = *dequantize_before(layer, 0), &weight = *dequantize_before(layer, 1);
  const ElementType type = integer_type(weight);
  if (weight.constant_input(0) && !kSpec.takes_weights(type) && !kSpec.takes_activations(type))
    return refused(text("there is no kernel for {} weights", type));
  if (layer.is("MatMul") && !is_per_tensor(weight) && !weight.constant_input(0))
    return refused("an activation must have a single, constant scale");
  if (layer.is("Gemm") && type == ElementType::uint16 && !weight.constant_input(0))
    return in_float("it multiplies two 16-bit activations, so it runs on the CPU");
  if (!scales_outputs(layer, weight)) return refused("its weight's scales do not lie along the output channels");
  const ir::Node* bias = dequantize_before(layer, 2);
  if (!bias) return std::nullopt;
  if (integer_type(*bias) != ElementType::int32 || has_offset(*bias))
    return refused("its bias is not int32 with a zero point of 0");
  // The provider rescales a convolution's bias by itself.
  if (layer.is("Gemm") && !has_scale_of_sums(*bias, input, weight))
    return refused("its bias's scale is not the input's times the weight's");
  return std::nullopt;
}

Verdict judge_params(const ir::Node& node, const Unit& unit) {
  const ir::Node& input = *unit.inputs[0];
  if (const char* reason = reason_for_float(node, integer_type(input))) return refused(reason);
  if (node.is("Clip") && !is_8_bit(integer_type(input)) && !is_redundant_clamp(node))
    return refused("QNN leaves a 16-bit Clip to the Q, whose range is wider");
  const bool keeps_params = moves_data(node) || needs_equal_params(node);
  for (const ir::Node* output : unit.outputs) {
    const ElementType type = integer_type(*output);
    const auto differs = [&](const ir::Node* operand) { return integer_type(*operand) != type; };
    if (differs(&input) || (is_any_of(node, kOneType) && std::ranges::any_of(unit.inputs, differs)))
      return in_float("its inputs and its output differ in type, so they form no group");
    const std::optional<QuantParams> params = qdq::constant_params(*output), fixed = fixed_params_for(node, type);
    if (keeps_params && params != qdq::constant_params(input))
      return refused("the parameters before and after it must be equal");
    if (params && node.is("HardSigmoid") &&
        (params->quantize(0) != limits_of(type).min || params->quantize(1) != limits_of(type).max))
      return refused("QNN leaves its clamping to the Q, whose range must lie within 0 to 1");
    if (fixed && params && (params->scales != fixed->scales || params->zero_points != fixed->zero_points))
      return refused(text("its {} output must have the scale 1/{} and the zero point {}", type, 1 / fixed->scale(),
                          fixed->zero_point()));
  }
  return std::nullopt;
}

Verdict judge_unit(const ir::Node& node) {
  if (is_layer(node)) {
    if (Verdict missing = missing_operand(node, dequantize_before(node, 0), dequantize_before(node, 1)))
      return in_float(missing->reason);
  }
  const Unit unit = unit_of(node);
  if (std::ranges::count(unit.inputs, nullptr) > 0) return in_float("one of its inputs does not come from a DQ");
  if (std::ranges::count(unit.outputs, nullptr) > 0) return in_float("its result does not go to a Q alone");
  if (is_layer(node)) {
    if (Verdict operands = judge_operands(node)) return operands;
  }
  return unit.inputs.empty() ? std::nullopt : judge_params(node, unit);
}

Verdict judge(const ir::Node& node) {
  if (qdq::is_quantize(node)) return judge_quantize(node);
  if (qdq::is_dequantize(node) || is_absorbed(node)) return std::nullopt;
  if (is_fused_op(node)) return refused("QNN has none of the qoperator format's ops", Cure::convert);
  if (is_dynamic_or_packed_op(node)) return refused("QNN has no ops for dynamic quantization or packed weights");
  if (!node.subgraphs().empty()) return refused("QNN has no control flow", Cure::export_again);
  if (const char* reason = cpu_reason(node)) return in_float(reason, Cure::export_again);
  if (const char* reason = failure_reason(node)) return refused(reason);
  if (const auto gain = qdq::tensor_params(dequantize_before(node, 1));
      gain && is_norm_gain({&node, 1}) && gain->type == ElementType::uint16 && gain->zero_point() != 1 << 15)
    return in_float("its 16-bit gain is not symmetric, so it runs on the CPU");
  Verdict verdict = judge_unit(node);
  const bool is_meant = is_barrier(&node) || (node.input(0) && is_barrier(node.input(0)->producer()));
  if (verdict && verdict->fault == Fault::in_float && is_meant) verdict->is_meant = true;
  return verdict;
}

}  // namespace

void check(ir::Model& model, Report& report) {
  for (const ir::Value* input : model.graph().inputs()) {
    if (!ir::static_shape(*input))
      report.add(input->name(), "input", refused("its shape is not static", Cure::fix_shapes));
  }
  onnxruntime::apply_basic_level(model);
  report.judge_nodes(model.graph(), judge);
}

}  // namespace qfuse::targets::qnn
