// Between a fused op's flat list of inputs and its operands by role.
#pragma once

#include <array>

#include "ir/op_traits.h"

namespace qfuse::qdq {

struct FusedOperands {
  std::vector<std::array<const ir::Value*, 3>> inputs;  // values, scale, zero point
  std::array<const ir::Value*, 2> output{};             // scale, zero point; absent for a float output
  const ir::Value* bias = nullptr;
};

ir::Values flatten(const FusedOperands& operands, const ir::OpTraits& op);

FusedOperands read_operands(const ir::Node& node, const ir::OpTraits& op);

}  // namespace qfuse::qdq
