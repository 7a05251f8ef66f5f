#include "qdq/shields.h"

#include "qdq/op_table.h"
#include "qdq/quantizer_nodes.h"

namespace qfuse::qdq {
namespace {

ir::Patch sum_before(const ir::Node& node, std::size_t index = 0) {
  const ir::Value* input = node.input(index);
  ir::Patch patch;
  patch.set_input(node, index, patch.compute(input->name(), {.op = "Sum", .inputs = {input}}, input->type));
  return patch;
}

bool gives_floats_from_integers(const ir::Node* node) {
  const OpSpec* row = node ? find_spec(*node) : nullptr;
  return row && !row->fused_to_float.op.empty() && std::ranges::all_of(row->inputs_of(*node), dequantize_of);
}

/// The product to which the node adds an int32 bias, or null. ONNX Runtime makes one integer Gemm of the two.
const ir::Node* product_before_bias(const ir::Node* node) {
  if (!node || !node->is("Add")) return nullptr;
  for (const std::size_t index : {0, 1}) {
    const ir::Node* bias = dequantize_of(node->input(index));
    if (bias && bias->input(0)->type.element == ElementType::int32) return node->input(1 - index)->producer();
  }
  return nullptr;
}

}  // namespace

ir::Outcome shield_float_pool(const ir::Node& pool) {
  if (!pool.is("AveragePool") || !find_spec(pool)->obstacle_for(pool) || !dequantize_of(pool.input(0)))
    return ir::no_match;
  return sum_before(pool);
}

ir::Outcome shield_float_clamp(const ir::Node& clamp) {
  if (!clamp.is("Relu") && !clamp.is("Clip")) return ir::no_match;
  const ir::Node* before = clamp.input(0)->producer();
  if (!gives_floats_from_integers(before) && !gives_floats_from_integers(product_before_bias(before)))
    return ir::no_match;
  return sum_before(clamp);
}

ir::Outcome shield_float_result(const ir::Node& reader) {
  const bool adds =
      (reader.is("Add") || reader.is("Sum")) && reader.inputs().size() == 2 && !product_before_bias(&reader);
  if (!adds && !reader.is("Transpose")) return ir::no_match;
  for (std::size_t index = 0; index < reader.inputs().size(); ++index) {
    const ir::Node* product = reader.input(index)->producer();
    if (gives_floats_from_integers(product) && !product->input(2)) return sum_before(reader, index);
  }
  return ir::no_match;
}

}  // namespace qfuse::qdq
