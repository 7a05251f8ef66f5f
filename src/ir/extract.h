// Models made from parts of another. Values keep their names, and constants share their elements.
#pragma once

#include <set>

#include "ir/ir.h"

namespace qfuse::ir {

/// `nodes`, which are in topological order and read nothing but constants, `inputs` and each other.
Model extract(const Model& source, std::span<const Node* const> nodes, const Values& inputs, const Values& outputs);

/// Replaces each If that has one `unreached` branch by its other branch. A branch goes by its first output's name.
Model inline_taken_branches(const Model& source, const std::set<std::string>& unreached);

/// The values that a node reads, those that its subgraphs capture included, without constants.
Values variable_inputs(const Node& node);

}  // namespace qfuse::ir
