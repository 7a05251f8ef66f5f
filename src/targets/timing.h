// How long a runtime takes for each node of a float graph, on either side of the choice between floats and integers.
// Times are nanoseconds on one thread, for one run.
#pragma once

#include <string>
#include <unordered_map>
#include <vector>

#include "ir/ir.h"

namespace qfuse::targets {

struct Extent {
  Shape shape;
  double count = 0;  // how often a run computes it
};

/// By the name of a value. One that is missing was never computed.
using Extents = std::unordered_map<std::string, Extent>;

struct NodeTime {
  double floats = 0;
  double integers = 0;
  double dynamic = 0;  // with the steps that scale each token
  /// In the user's file, which may have it in a slower form.
  double given = 0;
};

/// What it costs to take a value from one side to the other.
struct CrossingTime {
  double to_integers = 0;
  double to_floats = 0;
};

struct Timing {
  double run = 0;  // whatever the model is
  /// In the order of the graph, and the same ones for every instruction set.
  std::vector<std::pair<const ir::Node*, NodeTime>> nodes;
  std::vector<std::pair<const ir::Value*, CrossingTime>> crossings;
};

struct TimedGraph {
  const ir::Graph& graph;
  const Extents& extents;
  /// Whether tidying made the node of several, which the runtime would run one by one.
  FunctionRef<bool(const ir::Node&)> was_written_out;
};

}  // namespace qfuse::targets
