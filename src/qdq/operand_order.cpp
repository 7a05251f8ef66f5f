#include "qdq/operand_order.h"

namespace qfuse::qdq {
namespace {

const ir::Value*& slot_of(FusedOperands& operands, ir::Operand operand) {
  using enum ir::Operand::Role;
  if (operand.role == integer_bias || operand.role == float_bias) return operands.bias;
  if (operand.of == ir::Operand::kOutput) return operands.output[operand.role == scale ? 0 : 1];
  if (operand.of >= operands.inputs.size()) operands.inputs.resize(operand.of + 1);
  if (operand.role == values) return operands.inputs[operand.of][0];
  return operands.inputs[operand.of][operand.role == scale ? 1 : 2];
}

}  // namespace

ir::Values flatten(const FusedOperands& operands, const ir::OpTraits& op) {
  FusedOperands copy = operands;
  ir::Values values(op.operand_count(3 * operands.inputs.size() + operands.output.size()));
  for (std::size_t index = 0; index < values.size(); ++index) values[index] = slot_of(copy, op.operand(index));
  return values;
}

FusedOperands read_operands(const ir::Node& node, const ir::OpTraits& op) {
  FusedOperands operands;
  for (std::size_t index = 0; index < op.operand_count(node.inputs().size()); ++index)
    slot_of(operands, op.operand(index)) = node.input(index);
  return operands;
}

}  // namespace qfuse::qdq
