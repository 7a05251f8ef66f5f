#pragma once

#include "calibrate/scene.h"
#include "core/quant_params.h"
#include "kernels/context.h"

namespace qfuse::calibrate {

/// Bounds and moments of each channel of a tensor.
class ChannelStatistics {
 public:
  static constexpr Range kNothing{INFINITY, -INFINITY};

  struct Channel {
    /// Of the even and the odd scenes. Where they differ much, other data will differ too.
    Range halves[2] = {kNothing, kNothing};
    double sum = 0;
    double squares = 0;
    std::size_t active_scenes = 0;  // in which it was not all zero

    Range bounds() const { return {std::min(halves[0].min, halves[1].min), std::max(halves[0].max, halves[1].max)}; }
  };

  /// The channels are on the last axis.
  void add(const kernels::Context& context, const Tensor& values, Scene scene);

  const std::vector<Channel>& channels() const { return channels_; }
  std::size_t scenes() const { return scenes_; }
  /// Per channel, with one sample of each scene.
  double distinct_values() const { return distinct_values_; }
  double values_per_channel() const { return count_; }
  double mean(std::size_t channel) const { return channels_[channel].sum / count_; }
  double variance(std::size_t channel) const {
    return std::max(channels_[channel].squares / count_ - mean(channel) * mean(channel), 0.0);
  }

  /// Each channel's range, widened for what other samples may bring.
  std::vector<Range> expected_ranges() const;

 private:
  std::vector<Channel> channels_;
  std::size_t scenes_ = 0;
  double distinct_values_ = 0;
  double count_ = 0;
};

}  // namespace qfuse::calibrate
