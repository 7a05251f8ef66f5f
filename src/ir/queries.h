// Small questions about nodes and values that many passes ask.
#pragma once

#include <algorithm>
#include <span>

#include "ir/ir.h"

namespace qfuse::ir {

inline bool is_any_of(const Node& node, std::span<const std::string_view> ops, std::string_view domain = "") {
  return node.domain() == domain && std::ranges::count(ops, node.op()) > 0;
}

inline bool is_any_of(const Node& node, std::initializer_list<std::string_view> ops, std::string_view domain = "") {
  return is_any_of(node, std::span(ops), domain);
}

inline bool draws_random_numbers(const Node& node) {
  return is_any_of(
      node, {"RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike", "Multinomial", "Bernoulli"});
}

/// Whether a node reads the value, or a graph gives it out. False for one that is left out.
inline bool is_used(const Value* value) { return value && (value->is_graph_output() || !value->uses().empty()); }

/// Whether a node of the graph itself computes the value, or it is one of the graph's inputs.
inline bool is_defined_in(const Value& value, const Graph& graph) {
  return value.producer() ? &value.producer()->graph() == &graph : std::ranges::count(graph.inputs(), &value) > 0;
}

/// In the order of for_each_node(), for a pass that edits the graph as it goes.
inline std::vector<const Node*> nodes_where(const Graph& graph, FunctionRef<bool(const Node&)> chosen) {
  std::vector<const Node*> nodes;
  for_each_node(graph, [&](const Node& node) {
    if (chosen(node)) nodes.push_back(&node);
  });
  return nodes;
}

inline std::vector<const Node*> all_nodes(const Graph& graph) {
  return nodes_where(graph, [](const Node&) { return true; });
}

inline std::vector<std::string> value_names(const Values& values) {
  std::vector<std::string> names(values.size());
  std::ranges::transform(values, names.begin(), &Value::name);
  return names;
}

/// An error from `step` gets the node's label in front.
template <class Step>
auto at_node(const Node& node, Step step) {
  try {
    return step();
  } catch (...) {
    rethrow_in(node.label());
  }
}

}  // namespace qfuse::ir
