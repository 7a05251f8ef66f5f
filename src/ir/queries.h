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

}  // namespace qfuse::ir
