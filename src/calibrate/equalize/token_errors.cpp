#include "calibrate/equalize/token_errors.h"

#include <cmath>
#include <numeric>

#include "core/shape.h"
#include "qdq/dynamic.h"
#include "qdq/rotation.h"

namespace qfuse::calibrate {
namespace {

constexpr double kLevels = 127;

double power_of(std::span<const float> row) { return std::transform_reduce(row.begin(), row.end(), row.begin(), 0.0); }

double peak_of(std::span<const float> row) {
  return std::transform_reduce(row.begin(), row.end(), 0.0F, std::ranges::max, [](float x) { return std::abs(x); });
}

double noise_of_step(double step) { return step * step / 12; }

double step_of(std::span<const float> row, int zero_point) {
  const auto [low, high] = std::ranges::minmax(row);
  return std::max(high / (255.0 - zero_point), zero_point > 0 ? -low / static_cast<double>(zero_point) : 0);
}

/// A few samples can make a channel seem idle, or seem not to matter, so none counts for much less than is usual for
/// one with its `expected` share.
std::vector<double> with_floor(std::vector<double> powers, const std::vector<double>& expected) {
  constexpr double kLeastShare = 0.25;
  double root = 0;
  for (std::size_t i = 0; i < powers.size(); ++i)
    root += std::sqrt(powers[i] / expected[i]) / static_cast<double>(powers.size());
  for (std::size_t i = 0; i < powers.size(); ++i) powers[i] += kLeastShare * root * root * expected[i];
  return powers;
}

}  // namespace

TokenErrors::TokenErrors(std::span<const qdq::Layer> readers)
    : block_(qdq::rotation_block(readers[0].input_channels())),
      zero_point_(qdq::token_zero_point(readers[0].input())),
      powers_(readers[0].input_channels()),
      gradient_powers_(powers_.size()),
      weight_powers_(powers_.size()) {
  constexpr std::int64_t kMostRows = 32;
  double power = 0;
  std::vector<float> row(powers_.size());
  for (const qdq::Layer& layer : readers) {
    const std::span<const float> weights = layer.weight().values<float>();
    const std::int64_t outputs = layer.layout.channels, inputs = std::ssize(row);
    for (std::int64_t output = 0; output < outputs; output += divide_up(outputs, kMostRows)) {
      for (std::int64_t i = 0; i < inputs; ++i)
        row[i] = weights[layer.layout.axis == 0 ? output * inputs + i : i * outputs + output];
      for (std::size_t i = 0; i < row.size(); ++i) weight_powers_[i] += static_cast<double>(row[i]) * row[i];
      power += power_of(row) / static_cast<double>(inputs);
      plain_crest_ += std::pow(peak_of(row), 2);
      if (block_ > 0) qdq::rotate_blocks(row, block_);
      rotated_crest_ += std::pow(peak_of(row), 2);
    }
  }
  // A channel that the weights hardly read matters little, whatever the samples are.
  constexpr double kLeastWeight = 1e-4;
  for (double& own : weight_powers_) own = power > 0 ? std::clamp(own / power, kLeastWeight, 1.0) : 1;
  for (double* crest : {&plain_crest_, &rotated_crest_}) *crest = power > 0 ? *crest / power : 0;
}

void TokenErrors::add(const Tensor& values, const Tensor& gradient) {
  constexpr double kUncompensated = 0.5;  // what GPTQ leaves of the weights' rounding
  const std::size_t length = powers_.size();
  std::vector<float> rotated(length);
  for (std::size_t start = 0; start < values.size(); start += length) {
    const auto x = values.values<float>().subspan(start, length), g = gradient.values<float>().subspan(start, length);
    const double power = power_of(x), weight = power_of(g);
    if (!std::isfinite(power * weight)) continue;
    double inexact = 0;  // zero is always exact
    for (std::size_t i = 0; i < length; ++i) {
      const double square = static_cast<double>(g[i]) * g[i];
      powers_[i] += weight * x[i] * x[i];
      gradient_powers_[i] += power * square;
      inexact += x[i] != 0 ? square : 0;
    }
    plain_ += inexact * noise_of_step(step_of(x, zero_point_));
    of_weights_ += kUncompensated * weight * power / static_cast<double>(length) * noise_of_step(1 / kLevels);
    if (block_ == 0) continue;
    std::ranges::copy(x, rotated.begin());
    qdq::rotate_blocks(rotated, block_);
    rotated_ += weight * noise_of_step(peak_of(rotated) / kLevels);
  }
  ++samples_;
}

TokenErrors::Estimate TokenErrors::estimate() const {
  const std::vector<double> powers = with_floor(powers_, std::vector<double>(powers_.size(), 1));
  const std::vector<double> gradients = with_floor(gradient_powers_, weight_powers_);
  const double product = std::reduce(powers.begin(), powers.end()) * std::reduce(gradients.begin(), gradients.end());
  if (!(product > 0 && std::isfinite(product))) return {};
  const double plain = (plain_ + plain_crest_ * of_weights_) / samples_;
  Estimate result{plain, block_ > 0 ? (rotated_ + rotated_crest_ * of_weights_) / samples_ : plain};
  double best = 0;
  for (std::size_t i = 0; i < powers.size(); ++i) {
    result.scales.push_back(static_cast<float>(std::sqrt(std::sqrt(powers[i] / gradients[i]))));
    best += std::sqrt(powers[i] * gradients[i]);
  }
  result.share_left = best * best / product;
  return result;
}

}  // namespace qfuse::calibrate
