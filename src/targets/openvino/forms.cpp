#include "targets/openvino/forms.h"

#include "core/shape.h"
#include "ir/queries.h"
#include "targets/operands.h"
#include "targets/plain_forms.h"

namespace qfuse::targets::openvino {
namespace {

/// Its scales would get an axis that the result lacks.
ir::Outcome vector_as_row(const ir::Node& matmul) {
  if (!matmul.is("MatMul") || matmul.input(0)->rank() != 1 || matmul.input(1)->rank() != 2) return ir::no_match;
  Steps steps(matmul);
  const ir::Value* row = steps.add("Reshape", {matmul.input(0), steps.list({1, -1})});
  row = steps.add("MatMul", {row, matmul.input(1)});
  steps.stands_for_node();
  steps.add("Reshape", {row, steps.list({-1})});
  return std::move(steps).finish();
}

/// OpenVINO takes a beta of 0 for one that is not given.
ir::Outcome clip_without_offset(const ir::Node& gate) {
  if (!gate.is("HardSigmoid") || gate.attribute("beta", 0.5F) != 0 ||
      gate.input(0)->type.element != ElementType::float32)
    return ir::no_match;
  Steps steps(gate);
  const auto number = [&](float value) { return steps.constant(scalar_tensor(value)); };
  const ir::Value* scaled = steps.add("Mul", {gate.input(0), number(gate.attribute("alpha", 0.2F))});
  steps.add("Clip", {scaled, number(0), number(1)});
  return std::move(steps).finish();
}

/// OpenVINO moves the strides of a pointwise Conv to its input, and overlooks the padding.
ir::Outcome stride_by_slices(const ir::Node& conv) {
  const Tensor* weight = conv.is("Conv") ? conv.constant_input(1) : nullptr;
  const Shape strides = conv.attribute("strides", Shape{1}), pads = conv.attribute("pads", Shape{0});
  if (!weight || weight->rank() < 3 || element_count(weight->shape(), 2, weight->rank()) != 1 || strides.empty() ||
      pads.empty() || std::ranges::max(strides) == 1 || std::ranges::max(pads) == 0)
    return ir::no_match;
  ir::Attributes attributes = conv.spec().attributes;
  attributes.erase("strides");
  Steps steps(conv);
  const ir::Value* value = steps.add("Conv", conv.inputs(), attributes);
  steps.stands_for_node();
  for (std::int64_t axis = 0; axis < std::ssize(strides); ++axis)
    value = steps.slice(value, axis + 2, 0, INT32_MAX, strides[axis]);
  return std::move(steps).finish();
}

/// The integer layer whose scales OpenVINO would move down to the value, or null.
const ir::Node* layer_above(const ir::Value* value) {
  for (const ir::Node* node = value->producer(); node && !is_quantizer(*node); node = value->producer()) {
    if (is_layer(*node)) return qdq::dequantize_of(node->input(0)) ? node : nullptr;
    const bool by_constant = is_any_of(*node, {"Add", "Sub", "Mul", "Div"}) &&
                             (qdq::dequantize_of(node->input(1)) || node->constant_input(1) || node->constant_input(0));
    if (!by_constant && !moves_data(*node) && !is_any_of(*node, {"Relu", "Clip", "PRelu", "LeakyRelu"})) break;
    value = node->input(by_constant && node->constant_input(0) ? 1 : 0);
  }
  return nullptr;
}

ir::Patch barrier_before(const ir::Node& node, std::size_t index) {
  ir::Patch patch;
  patch.set_input(node, index, barrier(node.input(index), patch));
  return patch;
}

}  // namespace

void restate_ops(ir::Model& model) {
  ir::rewrite(model, {unwrap_pad, vector_as_row, clip_without_offset, stride_by_slices});
}

ir::Outcome stop_scales(const ir::Node& node) {
  const bool pools = is_any_of(node, {"AveragePool", "MaxPool", "GlobalAveragePool", "GlobalMaxPool"});
  // A layer that reads the rounded result of a GlobalMaxPool comes out wrong.
  const bool rounds_peaks = qdq::is_quantize(node) && node.input(0)->produced_by("GlobalMaxPool");
  const ir::Node* layer = pools ? layer_above(node.input(0)) : nullptr;
  if (rounds_peaks || (layer && layer->is("MatMul"))) return barrier_before(node, 0);
  // So does a layer's result that is an output, and that arithmetic reads too.
  for (std::size_t index = 0; is_any_of(node, {"Add", "Sub", "Mul", "Div"}) && index < 2; ++index) {
    if (node.input(index)->is_graph_output() && layer_above(node.input(index))) return barrier_before(node, index);
  }
  return ir::no_match;
}

}  // namespace qfuse::targets::openvino
