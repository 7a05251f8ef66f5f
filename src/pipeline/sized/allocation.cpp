#include "pipeline/sized/allocation.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <tuple>

namespace qfuse::pipeline {
namespace {

double gain_per_byte(const Offer& from, const Offer& to) { return (from.damage - to.damage) / (to.bytes - from.bytes); }

/// The offers that are the best at some price of a byte, from the smallest up.
std::vector<std::size_t> convex_hull(const Offers& offers) {
  std::vector<std::size_t> order(offers.size()), hull;
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](std::size_t i) { return std::tie(offers[i].bytes, offers[i].damage); });
  for (const std::size_t i : order) {
    if (!hull.empty() && !(offers[i].damage < offers[hull.back()].damage)) continue;
    while (hull.size() > 1 &&
           gain_per_byte(offers[hull.end()[-2]], offers[hull.back()]) <= gain_per_byte(offers[hull.back()], offers[i]))
      hull.pop_back();
    hull.push_back(i);
  }
  return hull;
}

struct HullStep {
  std::size_t weight, from, to;
  double gain_per_byte;
};

}  // namespace

double least_bytes(std::span<const Offers> weights) {
  double bytes = 0;
  for (const Offers& offers : weights) bytes += std::ranges::min(offers, {}, &Offer::bytes).bytes;
  return bytes;
}

std::vector<std::size_t> allocate(std::span<const Offers> weights, double bytes) {
  std::vector<std::size_t> smallest;
  std::vector<HullStep> steps;
  std::size_t largest = 0;
  for (std::size_t weight = 0; weight < weights.size(); ++weight) {
    const Offers& offers = weights[weight];
    const std::vector<std::size_t> hull = convex_hull(offers);
    smallest.push_back(hull[0]);
    for (std::size_t i = 1; i < hull.size(); ++i)
      steps.push_back({weight, hull[i - 1], hull[i], gain_per_byte(offers[hull[i - 1]], offers[hull[i]])});
    if (offers[hull[0]].bytes > weights[largest][smallest[largest]].bytes) largest = weight;
  }
  std::ranges::stable_sort(steps, std::greater(), &HullStep::gain_per_byte);

  // Greed is near the optimum where steps are small. Those of a table are not, so each of its offers is tried.
  std::vector<std::size_t> best = smallest;
  double least_damage = INFINITY;
  for (std::size_t offer = 0; !weights.empty() && offer < weights[largest].size(); ++offer) {
    std::vector<std::size_t> chosen = smallest;
    chosen[largest] = offer;
    double left = bytes, damage = 0;
    for (std::size_t weight = 0; weight < weights.size(); ++weight) left -= weights[weight][chosen[weight]].bytes;
    if (left < 0) continue;
    for (const HullStep& step : steps) {
      const double cost = weights[step.weight][step.to].bytes - weights[step.weight][step.from].bytes;
      if (step.weight == largest || chosen[step.weight] != step.from || cost > left) continue;
      chosen[step.weight] = step.to;
      left -= cost;
    }
    for (std::size_t weight = 0; weight < weights.size(); ++weight) damage += weights[weight][chosen[weight]].damage;
    if (damage < least_damage) std::tie(best, least_damage) = std::tie(chosen, damage);
  }
  return best;
}

}  // namespace qfuse::pipeline
