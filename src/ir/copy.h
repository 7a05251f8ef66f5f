// Copying graphs within and between models. Copies share their constants' elements.
#pragma once

#include "ir/ir.h"

namespace qfuse::ir {

/// Copies each value into `target` once, under its name with `prefix` in front. `stand_ins` replaces some.
class Copier {
 public:
  explicit Copier(Model& target, std::unordered_map<const Value*, const Value*> stand_ins = {}, std::string prefix = "")
      : target_(target), copies_(std::move(stand_ins)), prefix_(std::move(prefix)) {}

  const Value* copy_of(const Value& value);
  Values copies(Values values);
  void copy_nodes(const Graph& from, FunctionRef<const Node&(NodeSpec)> insert);
  /// Fills the empty graph `to`.
  void copy_graph(const Graph& from, const Graph& to);

 private:
  Model& target_;
  std::unordered_map<const Value*, const Value*> copies_;
  std::string prefix_;
};

/// Puts the nodes of `body` before `call`. They read `inputs`, and take over `outputs`.
void inline_graph(const Graph& body, Model& model, const Node& call, const Values& inputs, const Values& outputs);

/// The values, other than constants, that a subgraph reads from the graphs around it, in order of first use.
Values captured_values(const Graph& subgraph);

/// A node's inputs, and then what its subgraphs capture.
Values inputs_and_captures(const Node& node);

}  // namespace qfuse::ir
