#include "calibrate/equalize/channel_statistics.h"

#include "calibrate/shards.h"
#include "kernels/clones.h"

namespace qfuse::calibrate {
namespace {

struct Columns {
  std::vector<float> low, high, sum, squares;
};

QFUSE_FOR_EACH_WIDTH void fold_rows(const float* values, std::int64_t rows, std::int64_t count, float* __restrict low,
                                    float* __restrict high, float* __restrict sum, float* __restrict squares) {
  for (const float* const end = values + rows * count; values != end; values += count) {
    for (std::int64_t i = 0; i < count; ++i) {
      low[i] = values[i] < low[i] ? values[i] : low[i];
      high[i] = values[i] > high[i] ? values[i] : high[i];
      sum[i] += values[i];
      squares[i] += values[i] * values[i];
    }
  }
}

Columns columns_of(const float* values, std::int64_t rows, std::int64_t count) {
  // Short rows go side by side, so that they fill the vectors and no sum waits for the one before.
  constexpr std::int64_t kLeastLength = 256;
  const std::int64_t together = std::clamp<std::int64_t>(kLeastLength / count, 1, rows), length = together * count;
  const std::vector<float> first(values, values + length), zeros(length);
  Columns all{first, first, zeros, zeros};
  const auto fold = [&](const float* from, std::int64_t lines, std::int64_t width) {
    fold_rows(from, lines, width, all.low.data(), all.high.data(), all.sum.data(), all.squares.data());
  };
  fold(values, rows / together, length);
  if (rows % together > 0) fold(values + rows / together * length, 1, rows % together * count);
  return all;
}

}  // namespace

void ChannelStatistics::add(const kernels::Context& context, const Tensor& values, Scene scene) {
  if (values.size() == 0 || values.rank() == 0) return;
  const std::int64_t count = values.shape().back(), rows = static_cast<std::int64_t>(values.size()) / count;
  channels_.resize(std::max<std::size_t>(channels_.size(), count));
  const float* const data = values.values<float>().data();
  const std::vector<Columns> shards = sum_in_shards(context, rows, count, [&](std::int64_t begin, std::int64_t end) {
    return columns_of(data + begin * count, end - begin, count);
  });
  const std::vector<float> zeros(count);
  Columns all{{data, data + count}, {data, data + count}, zeros, zeros};
  for (const Columns& shard : shards) {
    for (std::size_t first = 0; first < shard.sum.size(); first += count) {
      for (std::int64_t i = 0; i < count; ++i) all.low[i] = std::min(all.low[i], shard.low[first + i]);
      for (std::int64_t i = 0; i < count; ++i) all.high[i] = std::max(all.high[i], shard.high[first + i]);
      for (std::int64_t i = 0; i < count; ++i) all.sum[i] += shard.sum[first + i];
      for (std::int64_t i = 0; i < count; ++i) all.squares[i] += shard.squares[first + i];
    }
  }
  for (std::int64_t i = 0; i < count; ++i) {
    Channel& channel = channels_[i];
    Range& half = channel.halves[scene.index % 2];
    half = {std::min(half.min, all.low[i]), std::max(half.max, all.high[i])};
    channel.sum += all.sum[i];
    channel.squares += all.squares[i];
    channel.active_scenes += scene.is_new && (all.low[i] != 0 || all.high[i] != 0) ? 1 : 0;
  }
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
