#include "qdq/operand_order.h"

namespace qfuse::qdq {
namespace {

/// Each operand, in the order in which the fused op lists them.
std::vector<const ir::Value**> slots_of(FusedOperands& operands, OperandOrder order) {
  std::vector<const ir::Value**> slots;
  const auto add = [&](auto& values) {
    for (const ir::Value*& value : values) slots.push_back(&value);
  };
  if (order == OperandOrder::output_inputs) add(operands.output);
  if (order == OperandOrder::values_scales_zero_points) {
    for (std::size_t part = 0; part < 3; ++part) {
      for (auto& input : operands.inputs) slots.push_back(&input[part]);
    }
  } else {
    std::ranges::for_each(operands.inputs, add);
  }
  if (order == OperandOrder::inputs_output_bias) add(operands.output);
  slots.push_back(&operands.bias);
  if (order == OperandOrder::inputs_bias_output) add(operands.output);
  return slots;
}

}  // namespace

ir::Values flatten(const FusedOperands& operands, OperandOrder order) {
  FusedOperands copy = operands;
  ir::Values values;
  for (const ir::Value** slot : slots_of(copy, order)) values.push_back(*slot);
  return values;
}

FusedOperands read_operands(const ir::Node& node, OperandOrder order, std::size_t input_count) {
  FusedOperands operands;
  operands.inputs.resize(input_count == kAllInputs ? node.inputs().size() / 3 : input_count);
  std::size_t index = 0;
  for (const ir::Value** slot : slots_of(operands, order)) *slot = node.input(index++);
  return operands;
}

}  // namespace qfuse::qdq
