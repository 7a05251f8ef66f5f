#include "qdq/import.h"

#include "core/convert.h"
#include "core/element_type.h"
#include "core/shape.h"
#include "ir/op_facts.h"
#include "qdq/op_table.h"
#include "qdq/operand_order.h"
#include "qdq/quantizer_nodes.h"

namespace qfuse::qdq {
namespace {

/// Writes the Q and DQ nodes around one op.
class Unfuser {
 public:
  explicit Unfuser(ir::Patch& patch) : patch_(patch) {}

  /// Empty unless they are constant. Without a zero point, the values' type must be known.
  static std::optional<QuantParams> params_of(const ir::Value* scale, const ir::Value* zero_point, ElementType type) {
    if (!scale || !scale->constant() || scale->constant()->type() != ElementType::float32) return std::nullopt;
    if (zero_point ? !zero_point->constant() : type == ElementType::undefined) return std::nullopt;
    if (scale->constant()->rank() > 1 && scale->constant()->size() > 1) return std::nullopt;
    return read_params(*scale->constant(), zero_point ? zero_point->constant() : nullptr, type, 0);
  }

  const ir::Value* dequantize(const ir::Value* integers, const QuantParams& params) {
    return patch_.compute(integers->name() + "_dequantized", conversion("DequantizeLinear", integers, params),
                          {ElementType::float32, integers->type.shape});
  }

  void quantize(const ir::Value* real, const QuantParams& params, const ir::Value* integers) {
    ir::NodeSpec spec = conversion("QuantizeLinear", real, params);
    spec.outputs = {integers};
    patch_.add(std::move(spec));
  }

 private:
  ir::NodeSpec conversion(std::string op, const ir::Value* input, const QuantParams& params) {
    const bool implied = params.type == ElementType::int32;
    ir::NodeSpec spec{
        .op = std::move(op),
        .inputs = {input, patch_.constant(input->name() + "_scale", scale_tensor(params)),
                   implied ? nullptr : patch_.constant(input->name() + "_zero_point", zero_point_tensor(params))}};
    if (!params.per_tensor()) spec.attributes["axis"] = params.axis;
    return spec;
  }

  ir::Patch& patch_;
};

/// The row of the float op that a fused one stands for, or null.
const OpSpec* unfused_row(const ir::OpTraits* fused) {
  for (const OpSpec& row : op_table()) {
    if (fused && (row.fused == fused->op || row.fused_to_float == fused->op)) return &row;
  }
  return nullptr;
}

/// The float op's attributes, or why the fused op's have no such form.
const char* restate_attributes(const ir::Node& node, ir::Attributes& attributes) {
  if (node.integer("channels_last", 0) != 0) return "it works channels-last";
  const std::int64_t axis = node.integer("axis", -1);
  if (node.integer("opset", 13) < 13 && axis != -1 && node.input(0)->rank() != axis + 1)
    return "it is a Softmax over several axes";
  attributes.erase("channels_last");
  attributes.erase("opset");
  if (node.op() == "QGemm") attributes.erase("alpha");
  return nullptr;
}

/// Gives a layer's weight its axis, and QGemm's alpha.
void describe_weight(const ir::Node& node, QuantParams& weight) {
  weight.axis = node.op() == "QLinearConv" || node.integer("transB", 0) != 0 ? 0 : -1;
  for (float& scale : weight.scales) scale *= node.attribute("alpha", 1.0F);
}

ir::Outcome absorb_twins(const ir::Node& quantize) {
  if (!is_quantize(quantize) || !quantize.input(0) || quantize.input(0)->uses().size() < 2) return ir::no_match;
  const std::optional<QuantParams> params = activation_params(&quantize);
  if (!params) return ir::no_match;
  // Nodes are visited in order and no other rule adds any, so this one is the first of its kind, and comes before every
  // reader of its twins.
  ir::Patch patch;
  bool found = false;
  for (const auto [twin, index] : quantize.input(0)->uses()) {
    if (twin == &quantize || index != 0 || &twin->graph() != &quantize.graph() || !is_quantize(*twin)) continue;
    if (activation_params(twin) != params || twin->output()->is_graph_output()) continue;
    patch.replace(*twin->output(), *quantize.output());
    found = true;
  }
  return found && !quantize.output()->is_graph_output() ? ir::Outcome(std::move(patch)) : ir::no_match;
}

}  // namespace

ir::Outcome unfuse(const ir::Node& node) {
  const ir::OpTraits* fused = traits_of(node);
  const OpSpec* row = unfused_row(fused);
  if (!row || !node.output()) return ir::no_match;
  const FusedOperands operands = read_operands(node, *fused);
  std::vector<QuantParams> inputs;
  for (const auto& [values, scale, zero_point] : operands.inputs) {
    if (!values) fail_input("an input is missing");
    const auto params = Unfuser::params_of(scale, zero_point, values->type.element);
    if (!params) return ir::Declined{"its parameters are not constant float32"};
    if (!params->per_tensor() && (row->role != Role::layer || inputs.empty()))
      return ir::Declined{"an input has several scales"};
    inputs.push_back(*params);
  }
  if (inputs.empty()) fail_input("an input is missing");
  const auto output = Unfuser::params_of(operands.output[0], operands.output[1], inputs[0].type);
  if (operands.output[0] && !output) return ir::Declined{"its parameters are not constant float32"};
  ir::NodeSpec spec{.op = std::string(row->op),
                    .attributes = node.spec().attributes,
                    .name = node.name(),
                    .extras = node.spec().extras};
  if (const char* obstacle = restate_attributes(node, spec.attributes)) return ir::Declined{obstacle};

  ir::Patch patch;
  Unfuser unfuser(patch);
  if (row->role == Role::layer) {
    describe_weight(node, inputs[1]);
    if (const auto rank = operands.inputs[1][0]->rank(); rank && inputs[1].axis < 0)
      inputs[1].axis += static_cast<std::int64_t>(*rank);
  }
  for (std::size_t i = 0; i < inputs.size(); ++i)
    spec.inputs.push_back(unfuser.dequantize(operands.inputs[i][0], inputs[i]));
  const bool float_bias = operands.bias && fused->positions().float_bias != ir::kAbsent;
  if (operands.bias && !float_bias && row->role == Role::layer) {
    if (!inputs[1].per_tensor() && operands.bias->rank() != 1) return ir::Declined{"its bias is not a vector"};
    spec.inputs.push_back(unfuser.dequantize(operands.bias, bias_params(inputs[0].scale(), inputs[1])));
  }
  if (!output && !float_bias) {
    spec.outputs = node.outputs();
    patch.add(std::move(spec));
    return patch;
  }
  const ir::Value* real = patch.compute(node.output()->name() + "_float", std::move(spec),
                                        {ElementType::float32, node.output()->type.shape});
  output ? unfuser.quantize(real, *output, node.output())
         : patch.add({.op = "Add", .inputs = {real, operands.bias}, .outputs = node.outputs()});
  return patch;
}

ir::Outcome unfuse_movement(const ir::Node& node) {
  const OpSpec* row = find_spec(node);
  if (!row || (row->role != Role::movement && !node.is("Concat"))) return ir::no_match;
  std::optional<QuantParams> params;
  for (const ir::Value* input : row->inputs_of(node)) {
    const ir::Node* quantize =
        input && input->producer() && is_quantize(*input->producer()) ? input->producer() : nullptr;
    const std::optional<QuantParams> found = activation_params(quantize);
    if (!found || (params && params != found)) return ir::no_match;
    params = found;
  }
  if (!params) return ir::no_match;

  ir::Patch patch;
  Unfuser unfuser(patch);
  ir::NodeSpec spec = node.spec();
  for (std::size_t i = 0; i < row->inputs_of(node).size(); ++i)
    spec.inputs[i] = unfuser.dequantize(node.input(i), *params);
  const auto outputs = row->outputs_of(node);
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    if (outputs[i])
      spec.outputs[i] = patch.value(outputs[i]->name() + "_float", {ElementType::float32, outputs[i]->type.shape});
  }
  patch.add(spec);
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    if (outputs[i]) unfuser.quantize(spec.outputs[i], *params, outputs[i]);
  }
  return patch;
}

ir::Outcome sink_dequantize(const ir::Node& node) {
  const ir::Node* dequantize = dequantize_of(node.input(0));
  const OpSpec* row = dequantize ? find_spec(node) : nullptr;
  if (!row || row->role != Role::movement || node.outputs().size() != 1 || quantize_of(node.output()))
    return ir::no_match;
  const std::optional<QuantParams> params = constant_params(*dequantize);
  const bool may_fuse =
      std::ranges::any_of(node.output()->uses(), [](const ir::Use& use) { return find_spec(*use.node); });
  if (!params || !is_8_bit(params->type) || !may_fuse) return ir::no_match;
  ir::Patch patch;
  ir::NodeSpec moved = node.spec(), late = dequantize->spec();
  if (!params->per_tensor()) {
    // An exported Linear transposes its weight after the DQ. The scales follow their axis.
    const std::size_t rank = dequantize->input(0)->rank().value_or(0);
    if (!node.is("Transpose") || rank == 0) return ir::no_match;
    const Shape forward = all_axes(rank), order = node.attribute("perm", Shape(forward.rbegin(), forward.rend()));
    late.attributes["axis"] = std::ranges::find(order, forward[resolve_axis(params->axis, rank)]) - order.begin();
  }
  moved.inputs[0] = dequantize->input(0);
  late.inputs[0] =
      patch.compute(node.output()->name() + "_quantized", std::move(moved), {params->type, node.output()->type.shape});
  late.outputs = node.outputs();
  patch.add(std::move(late));
  return patch;
}

ir::Outcome state_zero_point(const ir::Node& quantize) {
  const bool implied = !quantize.input(2) || quantize.spec().attributes.contains("output_dtype");
  const auto params = is_quantize(quantize) && implied ? activation_params(&quantize) : std::nullopt;
  if (!params) return ir::no_match;
  ir::Patch patch;
  ir::NodeSpec spec = quantize.spec();
  const Tensor zero_point = zero_point_tensor(*params).reshaped(quantize.constant_input(1)->shape());
  spec.inputs = {quantize.input(0), quantize.input(1), patch.constant("zero_point", zero_point)};
  spec.attributes.erase("output_dtype");
  patch.add(std::move(spec));
  return patch;
}

void merge_quantizers(ir::Model& model) { ir::rewrite(model, {absorb_twins}); }

ir::Outcome localize_dequantize(const ir::Node& node) {
  for (std::size_t index = 0; index < node.inputs().size(); ++index) {
    const ir::Node* dequantize = dequantize_of(node.input(index));
    if (!dequantize || &dequantize->graph() == &node.graph()) continue;
    ir::Patch patch;
    patch.set_input(node, index, patch.compute(node.input(index)->name(), dequantize->spec(), node.input(index)->type));
    return patch;
  }
  return ir::no_match;
}

}  // namespace qfuse::qdq
