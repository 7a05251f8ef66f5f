// Small questions about nodes and values that many passes ask.
#pragma once

#include <algorithm>

#include "graph/ir.h"

namespace qfuse::ir {

inline bool is_any_of(const Node& node, std::initializer_list<std::string_view> ops, std::string_view domain = "") {
  return std::ranges::any_of(ops, [&](std::string_view op) { return node.is(op, domain); });
}

inline bool draws_random_numbers(const Node& node) {
  return is_any_of(
      node, {"RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike", "Multinomial", "Bernoulli"});
}

/// Whether a node reads the value, or a graph gives it out. False for one that is left out.
inline bool is_used(const Value* value) { return value && (value->is_graph_output() || !value->uses().empty()); }

}  // namespace qfuse::ir
