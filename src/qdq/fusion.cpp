#include "qdq/fusion.h"

#include "core/convert.h"
#include "core/element_type.h"
#include "core/shape.h"
#include "graph/op_facts.h"
#include "qdq/op_table.h"
#include "qdq/quantizer_nodes.h"

namespace qfuse::qdq {
namespace {

/// A DQ before the op, or the Q after it.
struct Operand {
  const ir::Node* node;
  QuantParams params;
};

/// Fused ops want a scalar or a vector, and an explicit zero point.
void append_params(const Operand& operand, ir::Patch& patch, ir::Values& values) {
  const Tensor wanted[] = {scale_tensor(operand.params), zero_point_tensor(operand.params)};
  for (std::size_t i = 0; i < 2; ++i) {
    const ir::Value* present = operand.node->input(i + 1);
    const bool serves = present && present->constant()->shape() == wanted[i].shape();
    values.push_back(serves ? present : patch.constant(operand.node->input(1)->name(), wanted[i]));
  }
}

const char* weight_obstacle(const ir::Node& product, const Operand& weight, const Operand& input) {
  if (input.params.type == ElementType::int8 && weight.params.type == ElementType::uint8) {
    return "runtimes have no kernel for int8 inputs with uint8 weights";
  }
  if (weight.params.per_tensor()) return nullptr;
  const Tensor* integers = weight.node->constant_input(0);
  const auto layout = integers ? ir::weight_layout(product, integers->shape()) : std::nullopt;
  if (!layout || layout->axis != resolve_axis(weight.params.axis, integers->rank()) ||
      layout->channels != std::ssize(weight.params.scales)) {
    return "the weight's scales do not follow its output channels";
  }
  return product.is("MatMul") && integers->rank() > 2 ? "a batch of weights needs a single scale" : nullptr;
}

/// The bias as int32 at the scale of the sums, or null if that would change the result.
const ir::Value* integer_bias(const ir::Value& bias, std::span<const Operand> inputs,
                              const std::optional<Operand>& output, ir::Patch& patch) {
  const QuantParams& weight = inputs[1].params;
  QuantParams wanted{ElementType::int32, weight.scales, std::vector(weight.scales.size(), 0)};
  for (float& scale : wanted.scales) scale *= inputs[0].params.scale();

  const ir::Node* dequantize = dequantize_of(&bias);
  const Tensor* stored = dequantize ? dequantize->constant_input(0) : bias.constant();
  if (!stored || stored->rank() != 1 || (!wanted.per_tensor() && stored->size() != wanted.scales.size()))
    return nullptr;
  Tensor real = *stored;
  if (dequantize) {
    const std::optional<QuantParams> params = constant_params(*dequantize);
    if (!params) return nullptr;
    if (*params == wanted) return dequantize->input(0);
    real = dequantized(*stored, *params);
  }
  if (real.type() != ElementType::float32) return nullptr;

  const Tensor integers = quantized(real, wanted), restored = dequantized(integers, wanted);
  for (std::size_t i = 0; i < real.size(); ++i) {
    // Rounding to the output hides up to half of its step. A float output hides only float noise.
    const float value = real.values<float>()[i];
    const float tolerance = output ? output->params.scale() / 2 : std::abs(value) * 1e-6F;
    if (!(std::abs(restored.values<float>()[i] - value) <= tolerance)) return nullptr;
  }
  return patch.constant(bias.name() + "_quantized", integers);
}

ir::Values arrange(OperandOrder order, const ir::Values& inputs, const ir::Values& output, const ir::Value* bias) {
  const auto joined = [](std::initializer_list<ir::Values> parts) {
    ir::Values all;
    for (const ir::Values& part : parts) all.insert(all.end(), part.begin(), part.end());
    return all;
  };
  switch (order) {
    case OperandOrder::inputs_output_bias: return joined({inputs, output, {bias}});
    case OperandOrder::inputs_bias_output: return joined({inputs, {bias}, output});
    case OperandOrder::output_inputs: return joined({output, inputs});
    case OperandOrder::values_scales_zero_points: break;
  }
  return {inputs[0], inputs[3], inputs[1], inputs[4], inputs[2], inputs[5]};
}

ir::Outcome fuse_movement(const ir::Node& node, const Operand& input) {
  ir::Patch patch;
  ir::NodeSpec spec = node.spec();
  spec.inputs[0] = input.node->input(0);
  for (const ir::Value*& output : spec.outputs) {
    if (!output) continue;
    const ir::Node* quantize = quantize_of(output);
    const bool unused = output->uses().empty() && !output->is_graph_output();
    if (!unused && activation_params(quantize) != input.params) {
      return ir::Declined{"its output is not quantized with its input's parameters"};
    }
    output = unused ? patch.value(output->name()) : quantize->output();
  }
  patch.add(std::move(spec));
  return patch;
}

ir::Outcome fuse_arithmetic(const ir::Node& node, const OpSpec& row, std::span<const Operand> inputs) {
  std::optional<Operand> output;
  const ir::Node* quantize = quantize_of(node.output());
  if (const auto params = activation_params(quantize); params && params->type == inputs[0].params.type) {
    output = Operand{quantize, *params};
  }
  if (row.fused.op.empty()) return ir::Declined{"this op has no fused integer form"};
  const FusedOp& fused = output ? row.fused : row.fused_to_float;
  if (fused.op.empty()) return ir::Declined{"its output is not quantized to its input's type"};

  ir::Patch patch;
  const ir::Value* bias = nullptr;
  if (row.role == Role::product) {
    if (const char* obstacle = weight_obstacle(node, inputs[1], inputs[0])) return ir::Declined{obstacle};
    if (node.input(2) && !(bias = integer_bias(*node.input(2), inputs, output, patch))) {
      return ir::Declined{"its bias does not fit int32 at the scale of the sums"};
    }
  }
  ir::Values input_operands, output_operands;
  for (const Operand& input : inputs) {
    input_operands.push_back(input.node->input(0));
    append_params(input, patch, input_operands);
  }
  if (output) append_params(*output, patch, output_operands);

  ir::NodeSpec spec = node.spec();
  spec.op = fused.op;
  spec.domain = fused.domain;
  spec.inputs = arrange(fused.order, input_operands, output_operands, bias);
  spec.outputs = {output ? quantize->output() : node.output()};
  spec.attributes.erase("beta");  // QGemm has none, and the row allows only 1
  patch.add(std::move(spec));
  return patch;
}

}  // namespace

ir::Outcome fuse_group(const ir::Node& node) {
  const OpSpec* row = dequantize_of(node.input(0)) ? find_spec(node) : nullptr;
  if (!row || row->role == Role::clamp) return ir::no_match;
  if (const char* obstacle = row->obstacle_for(node)) return ir::Declined{obstacle};

  std::vector<Operand> inputs;
  for (const ir::Value* input : row->inputs_of(node)) {
    const ir::Node* dequantize = dequantize_of(input);
    const std::optional<QuantParams> params = dequantize ? constant_params(*dequantize) : std::nullopt;
    if (!params || !is_8_bit(params->type)) return ir::Declined{"an input is not 8-bit with constant parameters"};
    const bool is_weight = row->role == Role::product && !inputs.empty();
    if (!is_weight && !params->per_tensor()) return ir::Declined{"an input has more than one scale"};
    if (!is_weight && !inputs.empty() && params->type != inputs[0].params.type)
      return ir::Declined{"its inputs differ in type"};
    inputs.push_back({dequantize, *params});
  }
  return row->role == Role::movement ? fuse_movement(node, inputs[0]) : fuse_arithmetic(node, *row, inputs);
}

}  // namespace qfuse::qdq
