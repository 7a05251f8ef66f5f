#include "calibrate/equalize/balance.h"

#include <algorithm>
#include <cmath>

namespace qfuse::calibrate {
namespace {

double eighth_power(double value) {
  value *= value;
  value *= value;
  return value * value;
}

double eighth_root(double value) { return std::sqrt(std::sqrt(std::sqrt(value))); }

double share(double part, double whole) { return whole > 0 ? part / whole : 0; }

/// The damage at one set of factors, and half its slope in their logarithms, as what rises and what falls.
class Slopes {
 public:
  explicit Slopes(std::span<const double> factors)
      : rising(factors.size()), falling(factors.size()), damage(factors.size()), factors_(factors) {}

  void add(const ActivationTerm& term) {
    double above = 0, below = 0, weight = 0;
    for (std::size_t c = 0; c < term.factors.size(); ++c) {
      const double factor = factors_[term.factors[c]];
      above += eighth_power(term.above[c] / factor);
      below += eighth_power(term.below[c] / factor);
      weight += term.weights[c] * factor * factor;
    }
    const double top = eighth_root(above), bottom = eighth_root(below), range = top + bottom;
    for (std::size_t c = 0; c < term.factors.size(); ++c) {
      const double factor = factors_[term.factors[c]];
      rising[term.factors[c]] += range * range * term.weights[c] * factor * factor;
      falling[term.factors[c]] += range * weight *
                                  (top * share(eighth_power(term.above[c] / factor), above) +
                                   bottom * share(eighth_power(term.below[c] / factor), below));
    }
    damage[term.factors[0]] += range * range * weight;
  }

  void add(const WeightTerm& term) {
    double common = 0, total = 0;  // with one scale: the eighth power of the greatest magnitude, and the damage
    for (const WeightRows& group : term.groups) {
      for (const WeightRows::Row& row : group.rows) {
        if (term.one_scale) common += reach(group, row) / eighth_power(factors_[row.output_factor]);
      }
    }
    for (const WeightRows& group : term.groups) {
      const double power = input_power(group);
      double sum = 0;
      for (const WeightRows::Row& row : group.rows) {
        const double own = reach(group, row), output = factors_[row.output_factor];
        const double largest = term.one_scale ? eighth_root(common) * output : eighth_root(own);
        const double row_damage = row.weight * largest * largest * power;
        sum += row_damage;
        if (term.one_scale) {
          rising[row.output_factor] += row_damage;
        } else {
          spread(group, row, share(row_damage, own));
        }
      }
      for (std::size_t c = 0; c < group.factors.size(); ++c)
        falling[group.factors[c]] += sum * share(group.powers[c] / std::pow(factors_[group.factors[c]], 2), power);
      damage[group.factors[0]] += sum;
      total += sum;
    }
    if (term.one_scale) spread_common(term, share(total, common));
  }

  std::vector<double> rising, falling, damage;

 private:
  double input_power(const WeightRows& group) const {
    double power = 0;
    for (std::size_t c = 0; c < group.factors.size(); ++c)
      power += group.powers[c] / std::pow(factors_[group.factors[c]], 2);
    return power;
  }

  /// The eighth power of a row's greatest magnitude.
  double reach(const WeightRows& group, const WeightRows::Row& row) const {
    double sum = 0;
    for (std::size_t c = 0; c < group.factors.size(); ++c)
      sum += eighth_power(row.magnitudes[c] * factors_[group.factors[c]]);
    return sum;
  }

  void spread(const WeightRows& group, const WeightRows::Row& row, double per_reach) {
    for (std::size_t c = 0; c < group.factors.size(); ++c)
      rising[group.factors[c]] += per_reach * eighth_power(row.magnitudes[c] * factors_[group.factors[c]]);
  }

  void spread_common(const WeightTerm& term, double per_reach) {
    for (const WeightRows& group : term.groups) {
      for (const WeightRows::Row& row : group.rows) {
        const double scaled = per_reach / eighth_power(factors_[row.output_factor]);
        spread(group, row, scaled);
        falling[row.output_factor] += scaled * reach(group, row);
      }
    }
  }

  std::span<const double> factors_;
};

}  // namespace

Balance balance(const BalanceProblem& problem, int iterations) {
  // The ratio of the two slopes goes with at most the 18th power of a factor.
  constexpr double kStep = 1.0 / 14, kLargestMove = 1.5;
  std::vector<double> factors(problem.least.size(), 1);
  for (int iteration = 0;; ++iteration) {
    Slopes slopes(factors);
    for (const ActivationTerm& term : problem.activations) slopes.add(term);
    for (const WeightTerm& term : problem.weights) slopes.add(term);
    if (iteration == iterations) return {std::move(factors), std::move(slopes.damage)};
    for (std::size_t i = 0; i < factors.size(); ++i) {
      const double move = std::pow(slopes.falling[i] / slopes.rising[i], kStep);
      if (!(slopes.falling[i] > 0 && slopes.rising[i] > 0) || std::isnan(move)) continue;
      factors[i] =
          std::clamp(factors[i] * std::clamp(move, 1 / kLargestMove, kLargestMove), problem.least[i], problem.most[i]);
    }
  }
}

}  // namespace qfuse::calibrate
