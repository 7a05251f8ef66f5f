// Which parts of a graph the executor should run, where a host runs the rest.
#pragma once

#include "ir/ir.h"

namespace qfuse::runtime {

/// Raises the opset to one that the executor knows, and writes out ONNX Runtime's fused ops. It needs no schemas.
void restate_for_executor(ir::Model& model);

/// Whether the executor runs the node for any shapes, as ONNX Runtime would, and no slower.
bool runs_well(const ir::Model& model, const ir::Node& node);

/// Parts of the main graph among its free nodes, each of which can run as one step, with its nodes in order. They are
/// as few as may be. One without a product would gain less than its copies cost, and is left out, unless it is the
/// whole graph.
std::vector<std::vector<const ir::Node*>> partition(const ir::Model& model, FunctionRef<bool(const ir::Node&)> is_free);

}  // namespace qfuse::runtime
