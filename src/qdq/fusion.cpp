#include "qdq/fusion.h"

#include "core/convert.h"
#include "core/element_type.h"
#include "core/shape.h"
#include "ir/op_facts.h"
#include "ir/queries.h"
#include "qdq/folded_weights.h"
#include "qdq/op_table.h"
#include "qdq/operand_order.h"
#include "qdq/quantizer_nodes.h"

namespace qfuse::qdq {
namespace {

/// A DQ before the op, or the Q after it.
struct Operand {
  const ir::Node* node;
  QuantParams params;
};

/// Fused ops want a scalar or a vector, and an explicit zero point.
std::array<const ir::Value*, 2> param_values(const Operand& operand, ir::Patch& patch) {
  const auto value = [&](std::size_t index, const Tensor& wanted) {
    const ir::Value* present = operand.node->input(index);
    const bool serves = present && present->constant()->shape() == wanted.shape();
    return serves ? present : patch.constant(operand.node->input(1)->name(), wanted);
  };
  return {value(1, scale_tensor(operand.params)), value(2, zero_point_tensor(operand.params))};
}

const char* weight_obstacle(const ir::Node& layer, const Operand& weight, const Operand& input) {
  if (input.params.type == ElementType::int8 && weight.params.type == ElementType::uint8) {
    return "runtimes have no kernel for int8 inputs with uint8 weights";
  }
  if (weight.params.per_tensor()) return nullptr;
  const Tensor* integers = weight.node->constant_input(0);
  const auto layout = integers ? ir::weight_layout(layer, integers->shape()) : std::nullopt;
  if (!layout || layout->axis != resolve_axis(weight.params.axis, integers->rank()) ||
      layout->channels != std::ssize(weight.params.scales)) {
    return "the weight's scales do not follow its output channels";
  }
  return layer.is("MatMul") && integers->rank() > 2 ? "a batch of weights needs a single scale" : nullptr;
}

/// The bias as int32 at the scale of the sums, or null if that would change the result.
const ir::Value* integer_bias(const ir::Value& bias, std::span<const Operand> inputs,
                              const std::optional<Operand>& output, ir::Patch& patch) {
  const QuantParams wanted = bias_params(inputs[0].params.scale(), inputs[1].params);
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
    // Rounding to the output hides half of its step. For a float output, the bias only must not saturate.
    const float value = real.values<float>()[i];
    const float tolerance = output ? output->params.scale() / 2 : wanted.scale(i) + std::abs(value) * 1e-6F;
    if (!(std::abs(restored.values<float>()[i] - value) <= tolerance)) return nullptr;
  }
  return patch.constant(bias.name() + "_quantized", integers);
}

ir::Outcome fuse_movement(const ir::Node& node, const OpSpec& row, const Operand& input) {
  ir::Patch patch;
  ir::NodeSpec spec = node.spec();
  spec.inputs[0] = input.node->input(0);
  for (const ir::Value*& output : std::span(spec.outputs).first(row.outputs_of(node).size())) {
    if (!output) continue;
    const ir::Node* quantize = quantize_of(output);
    const bool unused = !ir::is_used(output);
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
  if (row.fused.empty()) return ir::Declined{"this op has no fused integer form"};
  const ir::OpTraits& fused = ir::traits_of(output ? row.fused : row.fused_to_float);
  if (fused.op.empty()) return ir::Declined{"its output is not quantized to its input's type"};

  ir::Patch patch;
  FusedOperands operands;
  if (row.role == Role::layer) {
    if (const char* obstacle = weight_obstacle(node, inputs[1], inputs[0])) return ir::Declined{obstacle};
    if (node.input(2)) operands.bias = integer_bias(*node.input(2), inputs, output, patch);
    if (node.input(2) && !operands.bias) {
      return ir::Declined{"its bias does not fit int32 at the scale of the sums"};
    }
  }
  for (const Operand& input : inputs) {
    const auto [scale, zero_point] = param_values(input, patch);
    operands.inputs.push_back({input.node->input(0), scale, zero_point});
  }
  if (output) operands.output = param_values(*output, patch);

  ir::NodeSpec spec = node.spec();
  spec.op = fused.op;
  spec.domain = fused.domain;
  spec.inputs = flatten(operands, fused);
  spec.outputs = {output ? quantize->output() : node.output()};
  spec.attributes.erase("beta");  // QGemm has none, and the row allows only 1
  if (node.is("Softmax")) {
    // ONNX Runtime's kernel rounds the reciprocal of the output's scale down to a whole number.
    if (!output || output->params.scale() != 1.0F / 256) return ir::Declined{"its output's scale is not 1/256"};
    spec.attributes["opset"] = std::int64_t{13};
  }
  patch.add(std::move(spec));
  return patch;
}

}  // namespace

ir::Outcome fuse_group(const ir::Node& node) {
  const OpSpec* row = dequantize_of(node.input(0)) ? find_spec(node) : nullptr;
  if (!row || row->role == Role::clamp) return ir::no_match;
  if (folds(dequantize_of(node.input(1)))) return ir::Declined{"its weight becomes float on loading"};
  if (const char* obstacle = row->obstacle_for(node)) return ir::Declined{obstacle};

  std::vector<Operand> inputs;
  for (const ir::Value* input : row->inputs_of(node)) {
    const ir::Node* dequantize = dequantize_of(input);
    const std::optional<QuantParams> params = dequantize ? constant_params(*dequantize) : std::nullopt;
    if (!params || !is_8_bit(params->type)) return ir::Declined{"an input is not 8-bit with constant parameters"};
    const bool is_weight = row->role == Role::layer && !inputs.empty();
    if (!is_weight && !params->per_tensor()) return ir::Declined{"an input has more than one scale"};
    if (!is_weight && !inputs.empty() && params->type != inputs[0].params.type)
      return ir::Declined{"its inputs differ in type"};
    inputs.push_back({dequantize, *params});
  }
  return row->role == Role::movement ? fuse_movement(node, *row, inputs[0]) : fuse_arithmetic(node, *row, inputs);
}

}  // namespace qfuse::qdq
