#pragma once

#include "ir/rewrite.h"

namespace qfuse::runtime {

/// A node whose inputs are all constant -> its results. Never a random op, and never a
/// DequantizeLinear, which would undo quantization.
ir::Outcome fold_constants(const ir::Node& node);

/// Folds constants and applies ir::kTidyRules, until neither finds anything more.
void tidy(ir::Model& model);

}  // namespace qfuse::runtime
