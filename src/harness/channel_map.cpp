#include "harness/channel_map.h"

#include <cmath>

#include "core/strided.h"
#include "metrics/deviation.h"

namespace qfuse::harness {
namespace {

std::size_t axis_of(const Shape& shape, bool last) { return last ? shape.size() - 1 : 1; }

std::size_t channels_of(const Shape& shape, bool last) { return shape.size() < 2 ? 0 : shape[axis_of(shape, last)]; }

/// Calls `visit(channel, index)` for each element.
template <class Visit>
void for_each_element(const Shape& shape, bool last, Visit visit) {
  for_each_channel_run(shape, axis_of(shape, last), [&](std::int64_t channel, std::int64_t begin, std::int64_t end) {
    for (auto i = begin; i < end; ++i) visit(channel, i);
  });
}

template <class Function>
Tensor mapped(const ChannelMap& map, const Tensor& tensor, Function function) {
  if (map.is_identity() || channels_of(tensor.shape(), map.on_last_axis) != map.scales.size()) return tensor;
  Tensor result = tensor.clone();
  const std::span<float> values = result.values<float>();
  for_each_element(tensor.shape(), map.on_last_axis, [&](std::int64_t channel, std::int64_t i) {
    values[i] = function(values[i], map.scales[channel], map.shifts[channel]);
  });
  return result;
}

/// The sums for a regression of y on x.
struct Moments {
  double count = 0, x = 0, y = 0, xx = 0, xy = 0;

  void add(double new_x, double new_y) {
    count += 1;
    x += new_x;
    y += new_y;
    xx += new_x * new_x;
    xy += new_x * new_y;
  }

  /// 1 for a channel that is constant or was wiped out, since the map must have an inverse.
  double slope(bool with_shift) const {
    const double variance = with_shift ? xx - x * x / count : xx;
    const double slope = (with_shift ? xy - x * y / count : xy) / variance;
    return variance > 1e-9 * xx && std::isfinite(slope) && std::abs(slope) > 1e-9 ? slope : 1;
  }
};

/// Empty if the pairs differ in their channels, or have too few values in each.
std::vector<Moments> moments_of(std::span<const TensorPair> pairs, bool last) {
  constexpr double kFewestValues = 4;
  std::vector<Moments> channels(channels_of(pairs[0].candidate.shape(), last));
  for (const auto& [reference, candidate] : pairs) {
    if (channels.empty() || channels_of(candidate.shape(), last) != channels.size()) return {};
    const std::span<const float> x = reference.values<float>(), y = candidate.values<float>();
    for_each_element(candidate.shape(), last,
                     [&](std::int64_t channel, std::int64_t i) { channels[channel].add(x[i], y[i]); });
  }
  return channels[0].count < kFewestValues ? std::vector<Moments>{} : channels;
}

ChannelMap solve(const std::vector<Moments>& channels, bool last, bool with_shift) {
  ChannelMap map{last};
  for (const Moments& sums : channels) {
    const double slope = sums.slope(with_shift);
    map.scales.push_back(static_cast<float>(slope));
    map.shifts.push_back(with_shift ? static_cast<float>((sums.y - slope * sums.x) / sums.count) : 0);
  }
  return map;
}

}  // namespace

Tensor ChannelMap::forward(const Tensor& reference, const Shape& shape) const {
  return mapped(*this, reference.reshaped(shape), [](float x, float scale, float shift) { return x * scale + shift; });
}

Tensor ChannelMap::backward(const Tensor& candidate) const {
  return mapped(*this, candidate, [](float y, float scale, float shift) { return (y - shift) / scale; });
}

std::optional<ChannelMap> fit_channel_map(std::span<const TensorPair> pairs) {
  // A shift always explains a little, since rounded weights move a channel's mean.
  constexpr double kShiftMustGainDb = 6;
  std::optional<ChannelMap> best;
  double best_score = 0;
  for (const bool last : {false, true}) {
    const std::vector<Moments> channels = moments_of(pairs, last);
    if (channels.empty()) continue;
    for (const bool with_shift : {false, true}) {
      ChannelMap map = solve(channels, last, with_shift);
      const double score = sqnr_under(map, pairs) - (with_shift ? kShiftMustGainDb : 0);
      if (score <= best_score) continue;
      best = std::move(map);
      best_score = score;
    }
  }
  return best;
}

double sqnr_under(const ChannelMap& map, std::span<const TensorPair> pairs) {
  metrics::Deviation deviation;
  for (const auto& [reference, candidate] : pairs) deviation.add(map.forward(reference, candidate.shape()), candidate);
  return deviation.sqnr_db();
}

}  // namespace qfuse::harness
