// Which parts of a placement to move to float. One node alone seldom pays, since each border between floats and
// integers costs time; so all are chosen together, as the minimum cut of a network of times and damages.
#pragma once

#include <span>
#include <vector>

#include "qdq/placement.h"
#include "targets/timing.h"

namespace qfuse::pipeline {

/// Damage that is gone once all these nodes compute in float.
struct Stake {
  double damage;
  std::vector<const ir::Node*> nodes;
};

struct Region {
  /// Its layers, and the other nodes that would not follow them by themselves.
  std::vector<const ir::Node*> nodes;
  double time = 0;  // that it adds
  double gain = 0;  // of damage
};

double time_added_by(std::span<const Region> regions);

struct TimedPlacement {
  const qdq::Placement& placement;
  const qdq::Choices& choices;
  const targets::Timing& timing;

  /// Of one run.
  double time() const;

  /// The regions that are faster in float.
  std::vector<Region> slower_regions() const;

  /// All that is on integers, and may leave them.
  std::vector<Region> all_regions() const;

  /// All regions, from those that gain most for their time. Each presumes the ones before it.
  std::vector<Region> regions_by_gain(std::span<const Stake> stakes) const;
};

}  // namespace qfuse::pipeline
