// The factors that give the least damage. Dividing a channel by a small factor gives it more of its tensor's levels,
// and fewer of the next weight's.
//
// With each maximum softened to an 8-norm, the damage is convex in the factors' logarithms. Each factor is moved
// towards where the terms that grow with it balance those that shrink.
#pragma once

#include <span>
#include <vector>

namespace qfuse::calibrate {

/// Rounding a tensor to one range.
struct ActivationTerm {
  std::vector<std::size_t> factors;
  std::vector<double> above, below;  // how far each channel reaches from zero
  std::vector<double> weights;       // each channel's damage per squared range
};

/// Rounding some rows of a weight, which all read the same channels.
struct WeightRows {
  std::vector<std::size_t> factors;
  std::vector<double> powers;  // of each channel's inputs, summed over the taps

  struct Row {
    std::vector<float> magnitudes;  // the greatest for each channel
    double weight;                  // the damage per input power and squared magnitude
    std::size_t output_factor;
  };
  std::vector<Row> rows;
};

struct WeightTerm {
  std::vector<WeightRows> groups;
  bool one_scale = false;  // for all rows, so that the factors of its outputs count too
};

struct BalanceProblem {
  std::vector<ActivationTerm> activations;
  std::vector<WeightTerm> weights;
  std::vector<double> least, most;  // for each factor
};

struct Balance {
  std::vector<double> factors;
  /// Each term's, booked under its first factor.
  std::vector<double> damage;
};

Balance balance(const BalanceProblem& problem, int iterations);

}  // namespace qfuse::calibrate
