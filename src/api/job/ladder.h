// Orders the ways to buy accuracy by what they gain for their price. It knows no graph.
#pragma once

#include <vector>

namespace qfuse::job {

/// The total that may be spent of each thing. The first sets the order; the others only limit it.
struct Price {
  double effort = 0;
  double off_integers = 0;   // products
  double float_weights = 0;  // products
  double bytes = 0;
};

/// Something that can be raised through levels. Level 0 is where it starts, and is free.
struct Ladder {
  std::vector<Price> prices;  // by level, each from level 0, and never falling
};

struct Rung {
  std::size_t ladder;
  std::size_t level;
};

/// Damage that is gone once each of these ladders has reached its level. No ladder is listed twice.
struct Harm {
  double damage;
  std::vector<Rung> cure;
};

struct Step {
  std::vector<Rung> rungs;
  double gain;
  Price price;
};

/// Greedily, the most gain for the least effort first. A step that would overspend the budget is passed over.
std::vector<Step> order_steps(const std::vector<Ladder>& ladders, const std::vector<Harm>& harms, Price budget);

}  // namespace qfuse::job
