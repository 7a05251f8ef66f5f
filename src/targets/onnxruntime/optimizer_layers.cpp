// The rewrites of ONNX Runtime that change a layer.
#include "core/convert.h"
#include "core/element_type.h"
#include "core/shape.h"
#include "ir/known_shapes.h"
#include "ir/op_facts.h"
#include "targets/onnxruntime/optimizer.h"
#include "targets/operands.h"

namespace qfuse::targets::onnxruntime {
namespace {

using Dims = std::vector<ir::Dim>;

/// Empty if the rank is unknown.
Dims dims_of(const ir::Value& value) { return value.type.shape.value_or(Dims{}); }

bool same(const ir::Dim& first, const ir::Dim& second) {
  return first.size ? first.size == second.size : !first.symbol.empty() && first.symbol == second.symbol;
}

bool can_be_bias(const ir::Value& addend, const ir::Dim& rows, const ir::Dim& columns, bool vector_only) {
  const Dims dims = dims_of(addend);
  if (dims.size() == 1) return same(dims[0], columns);
  if (dims.size() != 2 || vector_only) return false;
  return (dims[0].size == 1 && same(dims[1], columns)) ||
         (same(dims[0], rows) && (dims[1].size == 1 || same(dims[1], columns)));
}

/// The producer of that input, if it is that op and has no other reader.
const ir::Node* private_producer(const ir::Node& node, std::size_t index, std::string_view op) {
  return node.input(index)->sole_consumer() ? node.input(index)->produced_by(op) : nullptr;
}

ir::NodeSpec named_copy(const ir::Node& node) {
  ir::NodeSpec spec = node.spec();
  spec.name = node.display_name();
  return spec;
}

ir::Outcome gemm_for(const ir::Node& matmul, const ir::Node& add, const ir::Value& addend) {
  const ir::Value &left = *matmul.input(0), &right = *matmul.input(1);
  const Dims dims = dims_of(left), weight = dims_of(right);
  if (dims.empty() || weight.size() != 2 || !is_floating(left.type.element)) return ir::no_match;
  const bool reshapes = dims.size() != 2;
  if (reshapes && !(ir::static_shape(left) && ir::static_shape(right))) return ir::no_match;
  if (!can_be_bias(addend, dims[0], weight[1], reshapes)) return ir::no_match;

  ir::NodeSpec gemm{"Gemm", {&left, &right, &addend}, add.outputs(), {{kStoredOp, matmul.op()}},
                    "",     matmul.display_name()};
  if (!reshapes) return ir::replacement_node(std::move(gemm));
  ir::Patch patch;
  const ir::ValueType matrix{left.type.element, Dims(2)};
  gemm.inputs[0] = patch.compute("rows", {.op = "Reshape", .inputs = {&left}, .name = gemm.name}, matrix);
  const ir::Value* result = patch.compute("rows", gemm, matrix);
  patch.add({.op = "Reshape", .inputs = {result}, .outputs = add.outputs(), .name = gemm.name});
  return patch;
}

ir::Outcome absorb_operand_transpose(const ir::Node& gemm) {
  for (const std::size_t index : {0, 1}) {
    const ir::Node* transpose = gemm.input(index)->produced_by("Transpose");
    if (!transpose || &transpose->graph() != &gemm.graph() || transpose->output()->is_graph_output()) continue;
    if (transpose->attribute("perm", Shape{1, 0}) != Shape{1, 0}) continue;
    if (!std::ranges::all_of(transpose->output()->uses(), [](const ir::Use& use) { return use.node->is("Gemm"); }))
      continue;
    ir::NodeSpec spec = named_copy(gemm);
    const char* flag = index == 0 ? "transA" : "transB";
    spec.inputs[index] = transpose->input(0);
    spec.attributes[flag] = std::int64_t{gemm.integer(flag, 0) == 0};
    return ir::replacement_node(std::move(spec));
  }
  return ir::no_match;
}

ir::Outcome absorb_result_transpose(const ir::Node& transpose) {
  const ir::Node* gemm = private_producer(transpose, 0, "Gemm");
  if (!gemm || gemm->input(2) || transpose.attribute("perm", Shape{1, 0}) != Shape{1, 0}) return ir::no_match;
  ir::NodeSpec spec = named_copy(*gemm);
  std::swap(spec.inputs[0], spec.inputs[1]);
  spec.attributes["transA"] = std::int64_t{gemm->integer("transB", 0) == 0};
  spec.attributes["transB"] = std::int64_t{gemm->integer("transA", 0) == 0};
  spec.outputs = transpose.outputs();
  return ir::replacement_node(std::move(spec));
}

ir::Outcome absorb_sum(const ir::Node& sum) {
  for (const std::size_t index : {0, 1}) {
    const ir::Node* gemm = private_producer(sum, index, "Gemm");
    if (!gemm || gemm->input(2) || gemm->output()->rank() != 2) continue;
    const Dims dims = dims_of(*gemm->output());
    if (!can_be_bias(*sum.input(1 - index), dims[0], dims[1], false)) continue;
    ir::NodeSpec spec = named_copy(*gemm);
    spec.inputs = {gemm->input(0), gemm->input(1), sum.input(1 - index)};
    spec.attributes.erase("beta");
    spec.outputs = sum.outputs();
    return ir::replacement_node(std::move(spec));
  }
  return ir::no_match;
}

bool leads_to_quantize(const ir::Node& layer) {
  const ir::Node* reader = &layer;
  do {
    const std::vector<ir::Use>& uses = reader->output()->uses();
    reader = uses.size() == 1 ? uses[0].node : nullptr;
  } while (reader && (reader->is("Relu") || reader->is("Clip")));
  return reader && qdq::is_quantize(*reader);
}

const ir::Value* dequantized_constant(ir::Patch& patch, const ir::Value& original, Tensor integers, Tensor scales) {
  const ir::Values inputs{patch.constant(original.name(), std::move(integers)),
                          patch.constant("scale", std::move(scales))};
  return patch.compute(original.name(), {"DequantizeLinear", inputs, {}, {{"axis", std::int64_t{0}}}}, original.type);
}

ir::Patch quantize_weight(const ir::Node& layer, const Tensor& weight) {
  const auto [least, most] = std::ranges::minmax(weight.values<float>());
  const QuantParams params = params_for_range({least, most}, {.type = ElementType::int8});
  ir::Patch patch;
  patch.set_input(layer, 1,
                  dequantized_constant(patch, *layer.input(1), quantized(weight, params), scale_tensor(params)));
  return patch;
}

ir::Outcome quantize_bias(const ir::Node& layer, const ir::Node& input, const ir::Node& weight) {
  const Tensor *bias = layer.constant_input(2), *factor = input.constant_input(1), *scales = weight.constant_input(1);
  if (!bias || !factor || !scales) return ir::no_match;
  if (!is_per_tensor(weight) && (scales->size() != bias->size() || !scales_outputs(layer, weight))) return ir::no_match;
  std::vector<float> layers = to_vector<float>(*scales);
  for (float& scale : layers) scale *= to_scalar<float>(*factor);
  ir::Patch patch;
  patch.set_input(
      layer, 2,
      dequantized_constant(patch, *layer.input(2), Tensor(ElementType::int32, bias->shape()), vector_tensor(layers)));
  return patch;
}

}  // namespace

ir::Outcome merge_matmul_add(const ir::Node& add) {
  if (!add.is("Add")) return ir::no_match;
  for (const std::size_t index : {0, 1}) {
    const ir::Node* matmul = private_producer(add, index, "MatMul");
    ir::Outcome outcome = matmul ? gemm_for(*matmul, add, *add.input(1 - index)) : ir::no_match;
    if (std::holds_alternative<ir::Patch>(outcome)) return outcome;
  }
  return ir::no_match;
}

ir::Outcome merge_into_gemm(const ir::Node& node) {
  if (node.is("Gemm")) return absorb_operand_transpose(node);
  if (node.is("Transpose")) return absorb_result_transpose(node);
  return node.is("Sum") && node.inputs().size() == 2 ? absorb_sum(node) : ir::no_match;
}

ir::Outcome quantize_float_operands(const ir::Node& layer) {
  const ir::Node* input = is_layer(layer) && !layer.is("MatMul") ? dequantize_before(layer, 0) : nullptr;
  if (!input || !is_per_tensor(*input) || !leads_to_quantize(layer)) return ir::no_match;
  const Tensor* bias = layer.constant_input(2);
  if (layer.input(2) && (!bias || bias->rank() != 1)) return ir::no_match;
  if (const ir::Node* weight = dequantize_before(layer, 1)) return quantize_bias(layer, *input, *weight);
  const Tensor* weight = ir::float_constant(layer, 1);
  if (!weight || weight->size() == 0 || !all_finite(*weight)) return ir::no_match;
  return quantize_weight(layer, *weight);
}

}  // namespace qfuse::targets::onnxruntime
