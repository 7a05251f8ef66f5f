#pragma once

#include "runtime/operator.h"

namespace qfuse::runtime {

/// Whether the node is a MatMulNBits that is known to multiply on integers.
bool rounds_input(const ir::Node& node);

/// The results of such nodes, side by side.
struct JoinedResult {
  const ir::Value* value;
  std::vector<const ir::Node*> products;
};

/// One JoinedMatMulNBits for products of the same input.
ir::NodeSpec joined_products(std::span<const JoinedResult> results);

}  // namespace qfuse::runtime
