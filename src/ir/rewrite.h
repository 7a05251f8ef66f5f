#pragma once

#include <span>

#include "ir/patch.h"

namespace qfuse::ir {

struct NoMatch {};
inline constexpr NoMatch no_match;

/// The pattern is there, but rewriting it would be wrong.
struct Declined {
  std::string reason;
};

using Outcome = std::variant<NoMatch, Declined, Patch>;
using Rule = Outcome (*)(const Node&);

/// The reasons given for the nodes that were left as they are.
using Refusals = std::unordered_map<const Node*, std::string>;

/// Applies the rules, to subgraphs too, until none matches. At each node the first rule that gives a patch wins.
Refusals rewrite(Model& model, std::span<const Rule> rules);

inline Refusals rewrite(Model& model, std::initializer_list<Rule> rules) {
  return rewrite(model, std::span(rules.begin(), rules.size()));
}

}  // namespace qfuse::ir
