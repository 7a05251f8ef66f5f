// Between a fused op's flat list of inputs and its operands by role.
#pragma once

#include <array>

#include "qdq/op_table.h"

namespace qfuse::qdq {

struct FusedOperands {
  std::vector<std::array<const ir::Value*, 3>> inputs;  // values, scale, zero point
  std::array<const ir::Value*, 2> output{};             // scale, zero point; absent for a float output
  const ir::Value* bias = nullptr;
};

ir::Values flatten(const FusedOperands& operands, OperandOrder order);

/// `input_count` may be kAllInputs.
FusedOperands read_operands(const ir::Node& node, OperandOrder order, std::size_t input_count);

}  // namespace qfuse::qdq
