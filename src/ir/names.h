#pragma once

#include "ir/ir.h"

namespace qfuse::ir {

/// Makes Node::display_name() unique, and gives the `chosen` nodes a name of their own, which then survives the
/// rewrites that rename their outputs.
void name_nodes(Model& model, FunctionRef<bool(const Node&)> chosen);

/// Subgraphs included.
std::unordered_map<std::string, const Node*> nodes_by_name(const Graph& graph);

}  // namespace qfuse::ir
