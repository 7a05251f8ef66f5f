#include "calibrate/equalize/block_balance.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "calibrate/fit/moments.h"
#include "core/memory.h"
#include "core/noise.h"

namespace qfuse::calibrate {
namespace {

double median_of(std::vector<double> values) {
  std::ranges::nth_element(values, values.begin() + std::ssize(values) / 2);
  return values[values.size() / 2];
}

}  // namespace

void BlockBalance::add(const kernels::Context& context, const Tensor& input) {
  if (input.size() == 0) return;
  const std::int64_t channels = readers_[0].input_channels();
  const MatrixView tokens{input.values<float>().data(), std::ssize(input) / channels, channels};
  std::vector<float> factors(tokens.rows, 1);
  damp_outliers(context, tokens, factors);
  sums_.resize(channels);
  squares_.resize(channels);
  for (std::int64_t token = 0; token < tokens.rows; ++token) {
    const double weight = factors[token] * factors[token];
    tokens_ += weight;
    for (std::int64_t i = 0; i < channels && weight > 0; ++i) {
      sums_[i] += weight * tokens(token, i);
      squares_[i] += weight * tokens(token, i) * tokens(token, i);
    }
  }
}

std::vector<double> BlockBalance::weight_powers() const {
  constexpr std::int64_t kEnoughChannels = 256;
  std::vector<double> powers(sums_.size());
  for (const qdq::Layer& layer : readers_) {
    const MatrixView weights = channels_of(layer.weight(), layer.layout.axis);
    const std::int64_t count = std::min(kEnoughChannels, weights.rows);
    for (std::int64_t draw = 0; draw < count; ++draw) {
      const Matrix row(weights.row_block(static_cast<std::int64_t>(spread_place(0, draw, count, weights.rows)), 1));
      const double total = std::transform_reduce(row[0], row[0] + row.columns(), row[0], 0.0);
      const double factor = total > 0 ? static_cast<double>(weights.rows) / static_cast<double>(count) / total : 0;
      for (std::size_t i = 0; i < powers.size(); ++i) powers[i] += factor * row[0][i] * row[0][i];
    }
    release_pages(layer.weight());
  }
  return powers;
}

BlockBalance::Result BlockBalance::result() const {
  // A channel that is faint here may not be so on other data, and its weights may be few.
  constexpr double kLeastVariance = 0.5, kLeastPower = 0.1;  // of the medians
  if (!(tokens_ > 0)) return {};
  // The fit takes up what a mean makes of the weights' errors, but it still coarsens the rounding of its block's
  // inputs.
  constexpr double kShareOfMean = 0.1;
  std::vector<double> ratios(sums_.size());
  for (std::size_t i = 0; i < ratios.size(); ++i)
    ratios[i] = std::max(squares_[i] / tokens_ - (1 - kShareOfMean) * std::pow(sums_[i] / tokens_, 2), 0.0);
  const std::vector<double> powers = weight_powers();
  const double variance = median_of(ratios), power = median_of(powers);
  if (!(variance > 0 && power > 0 && std::isfinite(variance * power))) return {};
  double inputs = 0, weights = 0, balanced = 0;
  for (std::size_t i = 0; i < ratios.size(); ++i) {
    const double input = ratios[i] + kLeastVariance * variance, weight = powers[i] + kLeastPower * power;
    ratios[i] = input / weight;
    inputs += input;
    weights += weight;
    balanced += std::sqrt(input * weight);
  }
  // The fourth root minimizes the product of the inputs' power and the weights'.
  const double usual = median_of(ratios);
  std::vector<float> scales(ratios.size());
  std::ranges::transform(ratios, scales.begin(), [&](double ratio) { return std::pow(ratio / usual, 0.25); });
  return {scales, inputs * weights / (balanced * balanced)};
}

}  // namespace qfuse::calibrate
