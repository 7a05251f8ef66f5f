// Keeps a file from holding the same weight twice.
#pragma once

#include "ir/ir.h"

namespace qfuse::qdq {

/// The constants that nodes read, subgraphs included, each once and in the order of their first readers.
ir::Values constants_in(const ir::Graph& graph);

/// Bit for bit.
bool is_transpose_of(const Tensor& left, const Tensor& right);

/// Merges equal large constants. One that is a gathered table in another shape, or its transpose, becomes a Reshape
/// or Transpose of that table. Runtimes fold these as they load, so a tied head still gets its integer kernel.
///
/// It must be the last rewrite: other rules expect plain constants, and tidying makes the copies again.
void store_constants_once(ir::Model& model);

}  // namespace qfuse::qdq
