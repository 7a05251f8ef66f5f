#include "qdq/restate.h"

#include "core/convert.h"
#include "core/element_type.h"
#include "ir/known_shapes.h"
#include "ir/op_facts.h"
#include "ir/op_traits.h"
#include "qdq/op_table.h"
#include "qdq/quantizer_nodes.h"

namespace qfuse::qdq {
namespace {

const Tensor* stored_integers(const ir::Value* value) {
  return dequantize_of(value) ? dequantize_of(value)->constant_input(0) : nullptr;
}

/// The MatMul that gives the value, and the int32 bias that an Add puts on it first, or null.
std::pair<const ir::Node*, const ir::Value*> matmul_behind(const ir::Value& value) {
  const ir::Node* add = value.produced_by("Add");
  if (!add) return {value.produced_by("MatMul"), nullptr};
  for (const std::size_t index : {0, 1}) {
    const Tensor* bias = stored_integers(add->input(index));
    const ir::Value* sums = add->input(1 - index);
    if (bias && bias->type() == ElementType::int32 && bias->rank() == 1 && sums->sole_consumer())
      return {sums->produced_by("MatMul"), add->input(index)};
  }
  return {};
}

bool is_weight(const ir::Use& use) { return has_role(*use.node, Role::layer) && use.index > 0; }

/// Flipping the top bit adds or takes half the type's range.
Tensor shifted(const Tensor& integers, ElementType to) {
  if (is_floating(integers.type()) || bits_of(integers.type()) != bits_of(to))
    fail_input("expected {}-bit integers beside a quantizer, found {}", bits_of(to), integers.type());
  std::vector<std::int32_t> values = to_vector<std::int32_t>(integers);
  for (std::int32_t& value : values) value += limits_of(to).min - limits_of(integers.type()).min;
  return converted(vector_tensor(values), to).reshaped(integers.shape());
}

void shift_zero_point(ir::Model& model, const ir::Node& node, const QuantParams& params, ElementType to) {
  const Tensor zero_point = shifted(zero_point_tensor(params), to).reshaped(node.constant_input(1)->shape());
  model.set_input(node, 2, model.add_constant(node.input(1)->name() + "_zero_point", zero_point));
  ir::Attributes attributes = node.spec().attributes;
  if (is_quantize(node)) attributes.erase("output_dtype");
  model.set_attributes(node, std::move(attributes));
}

/// A Q, and then the Clips and DQs that read its integers. Empty if anything else does.
std::vector<const ir::Node*> nodes_on_integers(const ir::Node& quantize) {
  std::vector<const ir::Node*> nodes{&quantize};
  for (std::size_t done = 0; done < nodes.size(); ++done) {
    if (is_dequantize(*nodes[done])) continue;
    if (nodes[done]->output()->is_graph_output()) return {};
    for (const auto [reader, index] : nodes[done]->output()->uses()) {
      const bool follows =
          is_dequantize(*reader) ? tensor_params(reader).has_value() : reader->is("Clip") && ir::clamp_bounds(*reader);
      if (index != 0 || !follows) return {};
      nodes.push_back(reader);
    }
  }
  return nodes;
}

}  // namespace

const ir::Value* rounded(const ir::Value* real, const ir::Node& like, ElementType type, ir::Patch& patch) {
  const ir::Value* zero_point =
      like.input(2) ? like.input(2) : patch.constant("zero_point", Tensor(type, like.constant_input(1)->shape()));
  const auto step = [&](const char* op, const ir::Value* input, const char* suffix, ElementType result) {
    return patch.compute(real->name() + suffix,
                         {.op = op, .inputs = {input, like.input(1), zero_point}, .domain = like.domain()}, {result});
  };
  return step("DequantizeLinear", step("QuantizeLinear", real, "_quantized", type), "_dequantized",
              ElementType::float32);
}

ir::Outcome float_bias(const ir::Node& dequantize) {
  const Tensor* integers = is_dequantize(dequantize) ? dequantize.constant_input(0) : nullptr;
  if (!integers || integers->type() != ElementType::int32) return ir::no_match;
  const std::optional<QuantParams> params = constant_params(dequantize);
  if (!params) return ir::Declined{"its parameters are not constant"};
  ir::Patch patch;
  patch.make_constant(*dequantize.output(), dequantized(*integers, *params));
  return patch;
}

bool is_norm_bias(const ir::Use& use) {
  return use.index == 2 && has_trait(*use.node, ir::kCentres) && ir::float_constant(*use.node, 2);
}

ir::Outcome integer_norm_bias(const ir::Node& norm) {
  if (!is_norm_bias({&norm, 2})) return ir::no_match;
  const auto input = tensor_params(dequantize_of(norm.input(0))), gain = tensor_params(dequantize_of(norm.input(1)));
  const Tensor& bias = *norm.constant_input(2);
  if (!input || !gain || !all_finite(bias)) return ir::no_match;
  float scale = std::max(input->scale() * gain->scale(), kSmallestScale);
  for (const float value : bias.values<float>()) scale = std::max(scale, std::abs(value) / (1 << 30));
  const QuantParams params{ElementType::int32, {scale}, {0}};
  const std::string& name = norm.input(2)->name();
  ir::Patch patch;
  const ir::Values operands{patch.constant(name + "_quantized", quantized(bias, params)),
                            patch.constant(name + "_scale", scale_tensor(params))};
  patch.set_input(
      norm, 2,
      patch.compute(name + "_dequantized", {.op = "DequantizeLinear", .inputs = operands}, norm.input(2)->type));
  return patch;
}

ir::Outcome matmul_to_gemm(const ir::Node& quantize) {
  if (!is_quantize(quantize) || quantize_of(quantize.input(0)) != &quantize) return ir::no_match;
  const auto [matmul, bias] = matmul_behind(*quantize.input(0));
  const Tensor* weight = matmul ? stored_integers(matmul->input(1)) : nullptr;
  if (!weight || weight->rank() != 2 || matmul->input(1)->producer()->integer("block_size", 0) != 0)
    return ir::no_match;
  const ir::Node* dequantize = dequantize_of(matmul->input(0));
  const auto from = tensor_params(dequantize), to = tensor_params(&quantize);
  const std::optional<Shape> shape = ir::static_shape(*quantize.input(0));
  if (!from || !to) return ir::no_match;
  if (!shape || std::ranges::count(*shape, 0) > 0) return ir::Declined{"its shape is not static, or is empty"};

  ir::Patch patch;
  const std::string& name = quantize.input(0)->name();
  const auto reshaped = [&](const ir::Value* value, const char* suffix, const Shape& wanted) {
    const ir::Value* operand = patch.constant(name + suffix + "_shape", vector_tensor(wanted));
    return patch.compute(name + suffix, {.op = "Reshape", .inputs = {value, operand}}, {ElementType::float32});
  };
  const bool is_matrix = shape->size() == 2;
  const ir::Value* rows = matmul->input(0);
  if (!is_matrix) rows = rounded(reshaped(rows, "_rows", {-1, weight->shape()[0]}), *dequantize, from->type, patch);
  const ir::NodeSpec gemm{.op = "Gemm", .inputs = {rows, matmul->input(1), bias}, .name = matmul->name()};
  const ir::Value* result = patch.compute(name + "_sums", gemm, {ElementType::float32});
  if (!is_matrix) result = reshaped(rounded(result, quantize, to->type, patch), "_restored", *shape);
  patch.set_input(quantize, 0, result);
  return patch;
}

void shift_activations(ir::Model& model, ElementType from, ElementType to) {
  const auto shift_constant = [&](const ir::Node& node, std::size_t index) {
    if (const Tensor* integers = node.constant_input(index))
      model.set_input(node, index, model.add_constant(node.input(index)->name(), shifted(*integers, to)));
  };
  ir::for_each_node(model.graph(), [&](const ir::Node& first) {
    const bool of_constant = is_dequantize(first) && first.constant_input(0);
    const std::optional<QuantParams> params = is_quantize(first) || of_constant ? tensor_params(&first) : std::nullopt;
    if (!params || params->type != from) return;
    if (of_constant && std::ranges::any_of(first.output()->uses(), is_weight)) return;
    const std::vector<const ir::Node*> nodes = of_constant ? std::vector{&first} : nodes_on_integers(first);
    // Later nodes first, while their inputs still have the type that a missing zero point implies.
    for (auto node = nodes.rbegin(); node != nodes.rend(); ++node) {
      if (const auto own = (*node)->is("Clip") ? std::nullopt : tensor_params(*node)) {
        shift_zero_point(model, **node, *own, to);
      } else {
        for (const std::size_t bound : {1, 2}) shift_constant(**node, bound);
      }
      if (!is_dequantize(**node)) model.edit(*(*node)->output()).type.element = to;
    }
    if (of_constant) shift_constant(first, 0);
  });
  model.remove_unused();
}

}  // namespace qfuse::qdq
