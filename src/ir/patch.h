#pragma once

#include "ir/ir.h"

namespace qfuse::ir {

/// A description of an edit, made while the graph is still const. Nodes that it leaves unused are removed when it
/// is applied, so a rule never deletes anything, and cannot delete what something else still needs.
class Patch {
 public:
  /// Names are suggestions.
  const Value* value(std::string name, ValueType type = {});
  const Value* constant(std::string name, Tensor tensor);

  /// New nodes go in order just before the node that the rule matched, so their inputs must exist there. An output
  /// may be an existing value of that node or a later one, which the new node then takes over, name and uses too.
  void add(NodeSpec node);

  /// Adds a node with one new output, and returns that.
  const Value* compute(std::string output_name, NodeSpec node, ValueType type = {});

  void set_input(const Node& node, std::size_t index, const Value* value);

  /// Whatever read `old` reads `replacement`. A graph output keeps its name, through an Identity if need be.
  void replace(const Value& old, const Value& replacement);

  void make_constant(const Value& value, Tensor tensor);

  /// Returns the first new node, or else `matched`.
  const Node* apply(Model& model, const Node& matched) &&;

 private:
  std::list<Value> values_;
  std::vector<NodeSpec> nodes_;
  std::vector<std::pair<Use, const Value*>> inputs_;
  std::vector<std::pair<const Value*, const Value*>> replacements_;
  std::vector<std::pair<const Value*, Tensor>> constants_;
};

/// Whether Patch::replace() would have to add an Identity.
bool replacing_needs_identity(const Value& old, const Value& replacement);

/// A patch whose one node takes over the outputs that it names.
Patch replacement_node(NodeSpec node);

/// A patch that makes the readers of the node's first output read its first input.
Patch bypass(const Node& node);

}  // namespace qfuse::ir
