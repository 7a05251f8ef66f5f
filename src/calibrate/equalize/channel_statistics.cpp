#include "calibrate/equalize/channel_statistics.h"

#include "core/shape.h"

namespace qfuse::calibrate {
namespace {

/// Channels are taken this many at a time, so that their running figures stay in registers.
constexpr std::int64_t kStrip = 16;

template <class Width>
void add_strip(const float* values, std::int64_t rows, std::int64_t stride, Width width, Scene scene,
               ChannelStatistics::Channel* channels) {
  float low[kStrip], high[kStrip], sum[kStrip] = {}, squares[kStrip] = {};
  std::copy_n(values, static_cast<std::int64_t>(width), low);
  std::copy_n(values, static_cast<std::int64_t>(width), high);
  for (std::int64_t row = 0; row < rows; ++row, values += stride) {
    for (std::int64_t i = 0; i < width; ++i) {
      low[i] = values[i] < low[i] ? values[i] : low[i];
      high[i] = values[i] > high[i] ? values[i] : high[i];
      sum[i] += values[i];
      squares[i] += values[i] * values[i];
    }
  }
  for (std::int64_t i = 0; i < width; ++i) {
    ChannelStatistics::Channel& channel = channels[i];
    Range& half = channel.halves[scene.index % 2];
    half = {std::min(half.min, low[i]), std::max(half.max, high[i])};
    channel.sum += sum[i];
    channel.squares += squares[i];
    channel.active_scenes += scene.is_new && (low[i] != 0 || high[i] != 0) ? 1 : 0;
  }
}

}  // namespace

void ChannelStatistics::add(const kernels::Context& context, const Tensor& values, Scene scene) {
  if (values.size() == 0 || values.rank() == 0) return;
  const std::int64_t count = values.shape().back(), rows = static_cast<std::int64_t>(values.size()) / count;
  channels_.resize(std::max<std::size_t>(channels_.size(), count));
  const float* const data = values.values<float>().data();
  context.parallel_for(divide_up(count, kStrip), rows * kStrip, [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t first = begin * kStrip; first < std::min(end * kStrip, count); first += kStrip) {
      if (first + kStrip <= count) {
        add_strip(data + first, rows, count, std::integral_constant<std::int64_t, kStrip>(), scene, &channels_[first]);
      } else {
        add_strip(data + first, rows, count, count - first, scene, &channels_[first]);
      }
    }
  });
  count_ += static_cast<double>(rows);
  if (!scene.is_new) return;
  ++scenes_;
  distinct_values_ += static_cast<double>(rows);
}

std::vector<Range> ChannelStatistics::expected_ranges() const {
  // A channel that one half of the samples takes twice as far as the other is a surprise. Where they are common, as
  // after a transformer's Gelu, any channel may be the next.
  const auto usual_surprise = [&](float Range::* end, float sign) {
    std::vector<float> surprises;
    for (const Channel& channel : channels_) {
      const float even = std::max(sign * channel.halves[0].*end, 0.0F),
                  odd = std::max(sign * channel.halves[1].*end, 0.0F);
      surprises.push_back(std::max(even, odd) > 2 * std::min(even, odd) && scenes_ > 1 ? std::max(even, odd) : 0);
    }
    const auto usual = surprises.begin() + std::ssize(surprises) / 100;
    std::ranges::nth_element(surprises, usual, std::greater());
    return *usual;
  };
  const float below = usual_surprise(&Range::min, -1), above = usual_surprise(&Range::max, 1);
  std::vector<Range> ranges;
  for (std::size_t channel = 0; channel < channels_.size(); ++channel) {
    const Range seen = channels_[channel].bounds();
    const double reach = 4 * std::sqrt(variance(channel));
    Range& range = ranges.emplace_back(seen);
    if (seen.min != 0)
      range.min = std::min({seen.min, static_cast<float>(mean(channel) - reach), below > 0 ? -below : seen.min});
    if (seen.max != 0)
      range.max = std::max({seen.max, static_cast<float>(mean(channel) + reach), above > 0 ? above : seen.max});
  }
  return ranges;
}

}  // namespace qfuse::calibrate
