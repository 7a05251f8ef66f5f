#include "calibrate/equalize/channel_statistics.h"

#include "core/shape.h"

namespace qfuse::calibrate {
namespace {

/// Channels are taken this many at a time, so that their running figures stay in registers.
constexpr std::int64_t kStrip = 16;

template <class Width>
void add_strip(const float* values, std::int64_t rows, std::int64_t stride, Width width,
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
    channel.bounds = {std::min(channel.bounds.min, low[i]), std::max(channel.bounds.max, high[i])};
    channel.sum += sum[i];
    channel.squares += squares[i];
    channel.active_samples += low[i] != 0 || high[i] != 0 ? 1 : 0;
  }
}

}  // namespace

void ChannelStatistics::add(const kernels::Context& context, const Tensor& values) {
  if (values.size() == 0 || values.rank() == 0) return;
  const std::int64_t count = values.shape().back(), rows = static_cast<std::int64_t>(values.size()) / count;
  channels_.resize(std::max<std::size_t>(channels_.size(), count));
  const float* const data = values.values<float>().data();
  context.parallel_for(divide_up(count, kStrip), rows * kStrip, [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t first = begin * kStrip; first < std::min(end * kStrip, count); first += kStrip) {
      if (first + kStrip <= count) {
        add_strip(data + first, rows, count, std::integral_constant<std::int64_t, kStrip>(), &channels_[first]);
      } else {
        add_strip(data + first, rows, count, count - first, &channels_[first]);
      }
    }
  });
  ++samples_;
  count_ += static_cast<double>(rows);
}

}  // namespace qfuse::calibrate
