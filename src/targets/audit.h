// Predicts what a runtime does with a graph as it is stored. Nothing is normalized first: each target's check applies
// only the rewrites that this runtime applies itself.
#pragma once

#include "ir/ir.h"
#include "qfuse/inspect.h"

namespace qfuse::targets {

/// Works on a copy, which shares the weights. Throws InputError for a malformed node.
Audit audit(const ir::Model& model, Target target);

}  // namespace qfuse::targets
