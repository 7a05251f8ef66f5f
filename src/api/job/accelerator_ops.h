#pragma once

#include "graph/ir.h"

namespace qfuse::job {

/// For Layout::every_op, where each node is a rounding: makes one op of a LayerNorm or Gelu that is written out, as far
/// as the opset has them, and Mul and Add of a BatchNormalization, and softens masks.
void prepare_for_accelerator(ir::Model& model);

}  // namespace qfuse::job
