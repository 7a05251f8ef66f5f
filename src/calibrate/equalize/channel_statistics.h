#pragma once

#include "core/quant_params.h"
#include "kernels/context.h"

namespace qfuse::calibrate {

/// Bounds and moments of each channel of a tensor.
class ChannelStatistics {
 public:
  struct Channel {
    Range bounds{std::numeric_limits<float>::infinity(), -std::numeric_limits<float>::infinity()};
    double sum = 0;
    double squares = 0;
    std::size_t active_samples = 0;  // in which it was not all zero
  };

  /// The channels are on the last axis.
  void add(const kernels::Context& context, const Tensor& values);

  const std::vector<Channel>& channels() const { return channels_; }
  std::size_t samples() const { return samples_; }
  double values_per_channel() const { return count_; }
  double mean(std::size_t channel) const { return channels_[channel].sum / count_; }
  double variance(std::size_t channel) const {
    return std::max(channels_[channel].squares / count_ - mean(channel) * mean(channel), 0.0);
  }

 private:
  std::vector<Channel> channels_;
  std::size_t samples_ = 0;
  double count_ = 0;
};

}  // namespace qfuse::calibrate
