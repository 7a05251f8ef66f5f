// Composite ops, as the specification's own function bodies define them.
#pragma once

#include "ir/ir.h"

namespace qfuse::io {

/// Replaces each standard node that is not `native` by its op's function body, where the op has one and the node has no
/// subgraph. Every value stays, even one that no output needs any more, since a measurement may ask for it by name.
/// Says whether any node had one.
bool expand_functions(ir::Model& model, FunctionRef<bool(const ir::Node&)> native);

struct StandardOp {
  std::string name;
  bool has_body;
};

/// The ops of the default domain in the newest opset that the onnx library knows, by name.
std::vector<StandardOp> standard_ops();

}  // namespace qfuse::io
