// Orders the ways to buy accuracy by what they gain for their cost. It knows no graph.
#pragma once

#include <vector>

namespace qfuse::pipeline {

/// The total that may be spent of each thing. The first sets the order; the others only limit it.
struct Cost {
  double overhead = 0;
  double off_integers = 0;  // layers
  double bytes = 0;
};

/// A choice with levels of precision, such as the treatment of one node. Level 0 is where it starts, and is free.
struct Knob {
  std::vector<Cost> costs;  // by level, each from level 0, and never falling
};

struct Setting {
  std::size_t knob;
  std::size_t level;
};

/// The damage of one quantizer or weight, which is gone once each of these knobs has reached its level. No knob is
/// listed twice.
struct ErrorSource {
  double damage;
  std::vector<Setting> removed_by;
};

struct Upgrade {
  std::vector<Setting> settings;
  double gain;
  Cost cost;
};

/// Greedily, the most gain for the least overhead first. A step that would overspend the budget is passed over.
std::vector<Upgrade> order_upgrades(const std::vector<Knob>& knobs, const std::vector<ErrorSource>& sources,
                                    Cost budget);

/// Two such orders, for different sources, as one. A step that an earlier one has made needless gives that its gain.
std::vector<Upgrade> merge_upgrades(std::vector<Upgrade> first, std::vector<Upgrade> second);

}  // namespace qfuse::pipeline
