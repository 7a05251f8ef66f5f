// Finds which of the float model's tensors each of a candidate's stands for, from their values: names are only hints.
//
// The candidate runs node by node, and each tensor that finds its match is replaced by it. So a tensor never holds
// more error than its own layer's, and is recognised even at the far end of a ruined model.
#pragma once

#include "harness/channel_map.h"
#include "harness/simulation.h"

namespace qfuse::harness {

/// What lies between a candidate's value and the matched values before it.
struct Origin {
  ir::Values sources;                  // those matched values, or the first few hundred
  const ir::Node* weighted = nullptr;  // the node that has rounded constants
  bool lossy = false;
  bool dynamic = false;              // an activation is rounded on the way, with a scale from run time
  const ir::Value* peaks = nullptr;  // that its rows are divided by, until a Mul undoes that
};

struct Link {
  const ir::Value* reference;
  ChannelMap map;
  Origin origin;

  /// What the candidate's tensor `own` would be without any error. It stays as it is if its size is wrong.
  Tensor exact(const Tensor& own, const Trace& reference_trace) const;
};

using Links = std::unordered_map<const ir::Value*, Link>;

/// Both models have the same inputs and outputs, in the same order. `samples` holds at least one.
Links match_tensors(Interpreter& reference, Simulation& candidate, std::span<const std::vector<Tensor>> samples);

}  // namespace qfuse::harness
