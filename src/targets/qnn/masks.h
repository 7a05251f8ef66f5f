// Attention masks add -1e4, -1e9, the type's minimum or infinity to the scores. On a grid that holds such a value,
// every other one would round to zero.
#pragma once

#include <unordered_set>

#include "ir/ir.h"

namespace qfuse::targets::qnn {

/// The values that may hold a mask's value, and the constants that they have it from.
std::unordered_set<const ir::Value*> masked_values(const ir::Graph& graph);

/// Makes a mask's value just low enough to silence a score, where only Softmaxes ever see it.
void soften_masks(ir::Model& model);

}  // namespace qfuse::targets::qnn
