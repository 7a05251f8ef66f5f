#include "metrics/deviation.h"

#include <array>
#include <cmath>
#include <numeric>

#include "core/convert.h"
#include "core/element_type.h"

namespace qfuse::metrics {
namespace {

/// In separate lanes, which the compiler can keep in vectors.
Deviation finite_deviation(std::span<const float> expected, std::span<const float> found) {
  constexpr std::size_t kLanes = 8;
  std::array<double, kLanes> signal{}, noise{};
  const auto take = [&](std::size_t lane, double want, double got) {
    signal[lane] += want * want;
    noise[lane] += (want - got) * (want - got);
  };
  std::size_t at = 0;
  for (; at + kLanes <= expected.size(); at += kLanes) {
    for (std::size_t lane = 0; lane < kLanes; ++lane) take(lane, expected[at + lane], found[at + lane]);
  }
  for (; at < expected.size(); ++at) take(0, expected[at], found[at]);
  return {std::accumulate(signal.begin(), signal.end(), 0.0), std::accumulate(noise.begin(), noise.end(), 0.0)};
}

Deviation any_deviation(std::span<const float> expected, std::span<const float> found) {
  Deviation sum;
  for (std::size_t i = 0; i < expected.size(); ++i) {
    const double want = expected[i], got = found[i];
    if (std::isfinite(want) && std::isfinite(got)) {
      sum.signal += want * want;
      sum.noise += (want - got) * (want - got);
    } else if (want != got && !(std::isnan(want) && std::isnan(got))) {
      sum.noise = HUGE_VAL;
    }
  }
  return sum;
}

}  // namespace

void Deviation::add(const Tensor& reference, const Tensor& actual) {
  if (bits_of(reference.type()) == 0) return;
  const bool comparable = actual.size() == reference.size() && bits_of(actual.type()) != 0;
  const Tensor expected = converted(reference, ElementType::float32);
  const Tensor found = comparable ? converted(actual, ElementType::float32) : Tensor(expected.type(), expected.shape());
  Deviation part = finite_deviation(expected.values<float>(), found.values<float>());
  if (!std::isfinite(part.noise)) part = any_deviation(expected.values<float>(), found.values<float>());
  signal += part.signal;
  noise += part.noise;
}

double Deviation::sqnr_db() const { return noise == 0 ? HUGE_VAL : 10 * std::log10(signal / noise); }

double sqnr_between(const Tensor& reference, const Tensor& actual) {
  Deviation deviation;
  deviation.add(reference, actual);
  return deviation.sqnr_db();
}

void OutputDeviation::add(std::span<const Tensor> reference, std::span<const Tensor> actual) {
  for (std::size_t i = 0; i < reference.size(); ++i) add(i, reference[i], i < actual.size() ? actual[i] : Tensor{});
}

double OutputDeviation::sqnr_db() const {
  double lowest = HUGE_VAL;
  for (const auto& [index, output] : outputs_) lowest = std::min(lowest, output.sqnr_db());
  return lowest;
}

double noise_ratio(double sqnr_db) {
  constexpr double kLowestDb = -100;
  return std::pow(10, -std::max(sqnr_db, kLowestDb) / 10);
}

}  // namespace qfuse::metrics
