// How much an error in a tensor matters. Gradients are scaled so that an error e adds the sum of (gradient * e)² to
// the outputs' noise-to-signal ratios. That sum is called damage.
#pragma once

#include "calibrate/statistics.h"

namespace qfuse::calibrate {

class Sensitivity {
 public:
  /// Without `trailing_axes`, which say where the channels lie, there are no sums per channel.
  explicit Sensitivity(std::optional<std::size_t> trailing_axes = {}) : trailing_axes_(trailing_axes) {}

  void add(const kernels::Context& context, const Tensor& values, const Tensor& gradient);

  bool empty() const { return samples_ == 0; }

  /// Per channel, the damage of a unit error in each element that is not zero, since zero is always exact.
  std::vector<double> channels() const;

  /// In one sample.
  double elements() const { return elements_ / samples_; }

  /// Of the values about their channel's mean.
  double variance() const;

  /// For each bin of `statistics`, the damage of a unit error in the values that fall there. No value counts for less
  /// than `least` times the mean.
  std::vector<double> weighted_bins(const Statistics& statistics, double least) const;

  /// The damage of 8-bit parameters that are taken from each sample, and from each row of its last axis.
  /// Measured only where the channels are last.
  double dynamic_damage() const { return dynamic_ / std::max(samples_, 1.0); }
  double per_token_damage() const { return per_token_ / std::max(samples_, 1.0); }

 private:
  /// Values are binned by their sign, exponent and first two binary places.
  static constexpr int kShift = 21, kBins = 1 << (32 - kShift);

  struct Bin {
    double weight = 0;
    double count = 0;
  };

  struct Sums;

  std::vector<Bin> all_bins() const;
  static double weight_near(std::span<const Bin> bins, float value);

  std::optional<std::size_t> trailing_axes_;
  double samples_ = 0;
  double elements_ = 0;
  double squares_ = 0;
  double dynamic_ = 0;
  double per_token_ = 0;
  std::vector<double> channels_;
  std::vector<double> sums_;                    // of each channel's values
  std::vector<std::pair<int, Bin>> used_bins_;  // a tensor's values span few of the exponents
};

/// For a tensor without gradients: weighted bins under which its damage is its own noise-to-signal ratio.
std::vector<double> relative_bins(const Statistics& statistics);

}  // namespace qfuse::calibrate
