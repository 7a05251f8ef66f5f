#include "pipeline/guard/search.h"

namespace qfuse::pipeline {
namespace {

/// Entry n: what the first n remedies are estimated to gain, in dB.
std::vector<double> estimated_gains(const Remedies& remedies) {
  std::vector<double> gains{0};
  double left = remedies.damage;
  for (const Remedy& step : remedies.steps) {
    left = std::max(left - step.gain, remedies.damage * 1e-6);
    gains.push_back(left > 0 ? 10 * std::log10(remedies.damage / left) : 0);
  }
  return gains;
}

/// An infinite margin would spoil the interpolation.
double bounded(double margin) { return std::clamp(margin, -200.0, 200.0); }

}  // namespace

double estimated_db(const Remedies& remedies, std::size_t count) {
  return estimated_gains(remedies)[count] - 10 * std::log10(remedies.damage);
}

double overhead_of(const Remedies& remedies, std::size_t count) {
  double overhead = 0;
  for (const Remedy& step : std::span(remedies.steps).first(count)) overhead += step.overhead;
  return overhead;
}

double overhead_for(const Remedies& remedies, double gain_db) {
  const std::vector<double> gains = estimated_gains(remedies);
  const auto enough = std::ranges::lower_bound(gains, gain_db);
  return enough == gains.end() ? INFINITY : overhead_of(remedies, enough - gains.begin());
}

std::size_t count_worthwhile(const Remedies& remedies, double comfortable_db, double most_time) {
  using namespace policy;
  const std::vector<double> gains = estimated_gains(remedies);
  const double wanted = 10 * std::log10(remedies.damage) + comfortable_db;
  double overhead = 0;
  std::size_t count = 0;
  for (; count < remedies.steps.size() && gains[count] < wanted; ++count) {
    const Remedy& step = remedies.steps[count];
    overhead += step.bytes > 0 ? 0 : step.overhead;
    if (overhead > most_time ||
        gains[count + 1] - gains[count] < (step.bytes > 0 ? kDbPerSize : kDbPerTime) * step.overhead)
      break;
  }
  return count;
}

std::size_t search_remedies(const Remedies& remedies, double margin, int most_trials,
                            FunctionRef<std::optional<double>(std::size_t)> measure) {
  using namespace policy;
  std::vector<double> gains = estimated_gains(remedies);
  std::map<std::size_t, double> margins{{0, bounded(margin)}};
  const std::size_t useful = std::ranges::lower_bound(gains, gains.back() - kFurtherGainDb) - gains.begin();
  gains.resize(useful + 1);
  std::size_t failing = 0, holding = gains.size();  // the answer lies above the one, and up to the other
  const auto is_wasteful = [&] {
    if (holding == gains.size() || margins[holding] < kSpareDb + kAmpleDb) return false;
    return overhead_of(remedies, holding) - overhead_of(remedies, failing) > kNotableOverhead;
  };
  for (int trial = 0; trial < most_trials + (is_wasteful() ? kExtraTrials : 0) && failing + 1 < holding; ++trial) {
    const double lacking = kSpareDb + kCloseEnoughDb / 2 - margins[failing];
    // Decibels that are measured for each that is estimated.
    double slope = 1;
    if (holding < gains.size()) {
      slope = (margins[holding] - margins[failing]) / (gains[holding] - gains[failing]);
    } else if (failing > 0) {
      slope = std::clamp((margins[failing] - margins[0]) / gains[failing], kLeastSlope, 1.0);
    }
    const std::size_t enough = std::ranges::lower_bound(gains, gains[failing] + lacking / slope) - gains.begin();
    const std::size_t leeway =
        holding < gains.size() ? std::max<std::size_t>((holding - failing) / kLeewayDivisor, 1) : 1;
    const std::size_t count = trial + 1 == most_trials && trial > 0 && holding == gains.size()
                                  ? holding - 1
                                  : std::clamp(enough, failing + leeway, holding - leeway);
    const std::optional<double> measured = measure(count);
    if (!measured) break;
    margins[count] = bounded(*measured);
    (margins[count] >= kSpareDb ? holding : failing) = count;
    if (holding == count && margins[count] < kSpareDb + kCloseEnoughDb) break;
  }
  if (holding < gains.size()) return holding;
  // More float nodes must earn their place.
  std::size_t best = 0;
  for (const auto& [count, found] : margins) {
    if (found > margins[best] + (margins[best] < 0 && found >= 0 ? 0 : best == 0 ? kWorthwhileDb : kFurtherGainDb))
      best = count;
  }
  return best;
}

void list_relaxed(const Remedies& remedies, std::size_t count, std::optional<double> gain_db,
                  std::vector<RelaxedNode>& nodes) {
  const std::vector<double> gains = estimated_gains(remedies);
  const double correction = gain_db && std::isfinite(*gain_db) && gains[count] > 0 ? *gain_db / gains[count] : 1;
  std::map<std::string, std::size_t> places;
  for (const RelaxedNode& node : nodes) places.emplace(node.name, places.size());
  for (std::size_t i = 0; i < count; ++i) {
    const std::vector<Remedy::Change>& changes = remedies.steps[i].changes;
    for (const Remedy::Change& change : changes) {
      const auto [place, is_new] = places.try_emplace(change.node, nodes.size());
      if (is_new) nodes.push_back({change.node, change.op});
      nodes[place->second].gain_db += (gains[i + 1] - gains[i]) * correction / static_cast<double>(changes.size());
    }
  }
}

}  // namespace qfuse::pipeline
