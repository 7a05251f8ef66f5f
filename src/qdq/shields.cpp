#include "qdq/shields.h"

#include "qdq/op_table.h"
#include "qdq/quantizer_nodes.h"

namespace qfuse::qdq {
namespace {

ir::Patch sum_before(const ir::Node& node) {
  const ir::Value* input = node.input(0);
  ir::Patch patch;
  patch.set_input(node, 0, patch.compute(input->name(), {.op = "Sum", .inputs = {input}}, input->type));
  return patch;
}

/// A MatMul counts together with the Add of its bias, since the two become a Gemm.
bool is_float_result_of_integers(const ir::Value* value) {
  const ir::Node* node = value->producer();
  if (node && node->is("Add") && std::ranges::any_of(node->inputs(), dequantize_of)) {
    node = node->input(dequantize_of(node->input(0)) ? 1 : 0)->producer();
  }
  const OpSpec* row = node ? find_spec(*node) : nullptr;
  return row && !row->fused_to_float.op.empty() && std::ranges::all_of(row->inputs_of(*node), dequantize_of);
}

}  // namespace

ir::Outcome shield_float_pool(const ir::Node& pool) {
  if (!pool.is("AveragePool") || !find_spec(pool)->obstacle_for(pool) || !dequantize_of(pool.input(0)))
    return ir::no_match;
  return sum_before(pool);
}

ir::Outcome shield_float_clamp(const ir::Node& clamp) {
  if (!(clamp.is("Relu") || clamp.is("Clip")) || !is_float_result_of_integers(clamp.input(0))) return ir::no_match;
  return sum_before(clamp);
}

}  // namespace qfuse::qdq
