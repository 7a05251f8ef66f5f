#include "metrics/sample_errors.h"

#include <algorithm>
#include <cmath>
#include <functional>

namespace qfuse::metrics {
namespace {

SampleErrors::Powers total_of(const std::vector<SampleErrors::Powers>& samples) {
  SampleErrors::Powers total;
  for (const auto [signal, noise] : samples) total = {total.signal + signal, total.noise + noise};
  return total;
}

/// What the worst of as many new samples exceeds once in twenty times, if their tail falls off as a power does.
double unseen_noise(std::vector<double> noises) {
  constexpr double kRarity = 20;
  constexpr double kHeaviestTail = 0.5;  // the estimate has no bound, and real errors do
  constexpr std::size_t kFewestInTail = 3, kSamplesPerTail = 8, kMostInTail = 12;
  const std::size_t count = std::clamp(noises.size() / kSamplesPerTail, kFewestInTail, kMostInTail);
  if (noises.size() <= count) return 0;
  std::ranges::sort(noises, std::greater());
  if (noises[0] == 0) return 0;
  double tail = 0;  // Hill's estimator
  for (std::size_t i = 0; i < count && noises[i] > 0; ++i)
    tail += std::log(noises[i] / noises[count]) / static_cast<double>(count);
  return noises[0] * (std::pow(kRarity, std::min(tail, kHeaviestTail)) - 1);
}

}  // namespace

double SampleErrors::expected_db() const {
  const Powers total = total_of(samples);
  if (!(total.signal > 0 && total.noise > 0 && std::isfinite(total.noise))) return INFINITY;
  const double mean_signal = total.signal / static_cast<double>(samples.size());
  double variance = 0;
  std::vector<double> noises;
  for (const auto [signal, noise] : samples) {
    variance += std::pow(noise / total.noise - signal / total.signal, 2);
    noises.push_back(is_absolute ? noise : noise / std::max(signal / mean_signal, 1.0));
  }
  return 10 * std::log10(total.signal / (total.noise * (1 + 2 * std::sqrt(variance)) +
                                         (are_means ? 0 : unseen_noise(std::move(noises)))));
}

double SampleErrors::weakest_db() const {
  constexpr double kSilence = 1e-4;  // of the mean power
  const double mean_signal = total_of(samples).signal / static_cast<double>(samples.size());
  if (!(mean_signal > 0)) return INFINITY;
  const double least_signal = is_absolute || has_few_numbers ? mean_signal : kSilence * mean_signal;
  std::vector<double> ratios;
  ratios.reserve(samples.size());
  for (const auto [signal, noise] : samples) ratios.push_back(noise / std::max(signal, least_signal));
  std::ranges::sort(ratios, std::greater());
  return -10 * std::log10(ratios[ratios.size() / 10]);
}

void SampleErrors::merge(const SampleErrors& other) {
  samples.insert(samples.end(), other.samples.begin(), other.samples.end());
  is_absolute &= other.is_absolute;
  has_few_numbers |= other.has_few_numbers;
  are_means |= other.are_means;
}

}  // namespace qfuse::metrics
