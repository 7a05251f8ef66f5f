#include "calibrate/weights.h"

#include "calibrate/block_scales.h"
#include "core/convert.h"
#include "core/pair_rule.h"
#include "core/shape.h"
#include "core/strided.h"

namespace qfuse::calibrate {
namespace {

/// Half of int32's range. The other half is left for the sum of products that is added to the bias.
constexpr double kLargestBias = 1 << 30;

/// The weights that share a scale.
struct Channel {
  std::span<const float> weights;
  std::span<const float> importances;  // empty if all are equal
  std::int64_t paired_length;
  IntegerRange limits;
  const formats::NumberFormat& number;

  float importance(std::size_t index) const { return importances.empty() ? 1 : importances[index]; }

  template <class Visit>
  void for_each_pair(Visit visit) const {
    for (std::int64_t start = 0; paired_length > 1 && start < std::ssize(weights); start += paired_length) {
      for (std::int64_t i = start; i + 1 < start + paired_length; i += 2) visit(weights[i], weights[i + 1], i);
    }
  }
};

float safe_scale(const Channel& channel, float least) {
  // Without the branches of std::minmax, which weights in no order would mispredict.
  float low = 0, high = 0, pair = 0;
  for (const float weight : channel.weights) {
    low = std::min(low, weight);
    high = std::max(high, weight);
  }
  channel.for_each_pair([&](float a, float b, std::int64_t) {
    pair = std::max(pair, std::abs(a / kLargestPairSum + b / kLargestPairSum));
  });
  float scale = std::max(
      {least, pair, low / static_cast<float>(channel.limits.min), high / static_cast<float>(channel.limits.max)});
  // Two near-ties can both round up, and pass the limit together.
  for (bool safe = false; !safe;) {
    safe = true;
    const auto rounded = [&](float weight) { return quantize_value(weight, scale, 0, {-128, 127}); };
    channel.for_each_pair([&](float a, float b, std::int64_t) {
      if (std::abs(a + b) > scale * (kLargestPairSum - 1)) safe = safe && obeys_pair_rule(rounded(a), rounded(b));
    });
    if (!safe) scale *= 1.0001F;
  }
  return scale;
}

/// The scale, from `least` to `safe`, with the least expected error of rounding and clipping.
float clipping_scale(const Channel& channel, float least, float safe) {
  /// A weight or a pair, which clips at any scale under `scale` by `steps` times the difference.
  struct Limit {
    double scale;
    double cost;  // importance times steps squared
  };
  least = std::max(least, safe * channel.number.least_scale_share);
  std::vector<Limit> limits;
  const auto add = [&](float magnitude, int steps, float importance) {
    const float scale = magnitude / static_cast<float>(steps);
    if (scale > least) limits.push_back({scale, static_cast<double>(importance) * steps * steps});
  };
  double total = 0;
  const float unclipped = least * static_cast<float>(std::min(-channel.limits.min, channel.limits.max) - 1);
  for (std::size_t i = 0; i < channel.weights.size(); ++i) {
    total += channel.importance(i);
    if (std::abs(channel.weights[i]) < unclipped) continue;
    add(channel.weights[i], channel.weights[i] < 0 ? channel.limits.min : channel.limits.max, channel.importance(i));
  }
  channel.for_each_pair([&](float a, float b, std::int64_t i) {
    add(std::abs(a + b), kLargestPairSum, std::min(channel.importance(i), channel.importance(i + 1)));
  });
  // The error is a quadratic between neighbouring limits, so going down them finds its minimum.
  std::ranges::sort(limits, std::greater(), &Limit::scale);

  double pull = 0, stiffness = total / 12, best = safe;
  for (const Limit& limit : limits) {
    if (pull >= limit.scale * stiffness && pull > 0) break;
    pull += limit.cost * limit.scale;
    stiffness += limit.cost;
    if (stiffness > 0) best = pull / stiffness;
  }
  return std::clamp(static_cast<float>(best), std::min(least, safe), safe);
}

void set_channel(QuantParams& params, std::size_t index, const Channel& channel, float least_scale) {
  // With neither weights nor a bias any scale is exact. An ordinary one is kinder to other tools.
  const bool empty = least_scale == 0 && std::ranges::all_of(channel.weights, [](float weight) { return weight == 0; });
  least_scale = empty ? 1 : std::max(least_scale, kSmallestScale);
  if (channel.number.symmetric) {
    const float safe = safe_scale(channel, least_scale);
    const bool may_clip = !channel.importances.empty() || channel.number.is_narrow();
    params.scales[index] = may_clip ? clipping_scale(channel, least_scale, safe) : safe;
    return;
  }
  const auto [low, high] = std::ranges::minmax(channel.weights);
  const float floor = std::min(low, 0.0F);
  const QuantParams range = params_for_range({floor, std::max(high, floor + least_scale * 255)}, {params.type});
  params.scales[index] = range.scale();
  params.zero_points[index] = range.zero_point();
}

}  // namespace

Filters::Filters(const qdq::Layer& layer) : order_(all_axes(layer.weight().rank())) {
  const Shape& shape = layer.weight().shape();
  const auto axis = static_cast<std::int64_t>(layer.layout.axis);
  std::rotate(order_.begin(), order_.begin() + axis, order_.begin() + axis + 1);
  if (layer.node->is("Conv")) {
    std::rotate(order_.begin() + 1, order_.begin() + 2, order_.end());
    const bool depthwise = shape[1] == 1 && shape[0] > 1 && shape[0] == layer.groups();
    paired_length_ = depthwise ? 1 : element_count(shape, 1, shape.size());
  } else if (layer.is_matrix()) {  // a ConvTranspose runs in float there
    paired_length_ = shape[order_.back()];
  }
  rows_ = transposed(layer.weight(), order_);
}

Tensor Filters::restored(const Tensor& rows) const {
  return transposed(rows.reshaped(rows_.shape()), inverse_permutation(order_));
}

QuantParams weight_grid(const kernels::Context& context, const qdq::Layer& layer, const Filters& filters,
                        formats::WeightFormat format, std::span<const float> importances) {
  const std::optional<float> input_scale = qdq::input_scale_of(layer);
  const Tensor& weight = layer.weight();
  // Runtimes take a vector of scales only for a single matrix.
  const bool per_channel = format.per_channel && !(layer.node->is("MatMul") && weight.rank() > 2);
  const std::size_t count = per_channel ? weight.shape()[layer.layout.axis] : 1, length = weight.size() / count;

  // The groups of a ConvTranspose share their scales, so output channel c has scale c % count.
  std::vector<float> least_scales(count);
  const Tensor* bias = layer.bias_values();
  for (std::size_t channel = 0; input_scale && bias && channel < bias->size(); ++channel) {
    const double needed = std::abs(bias->values<float>()[channel]) / (*input_scale * kLargestBias);
    least_scales[channel % count] = std::max(least_scales[channel % count], static_cast<float>(needed));
  }

  QuantParams params{format.type, std::vector<float>(count), std::vector<std::int32_t>(count),
                     count > 1 ? static_cast<std::int64_t>(layer.layout.axis) : 0};
  const std::span<const float> rows = filters.rows().values<float>();
  const std::int64_t paired_length = format.obeys_pair_rule() ? filters.paired_length() : 1;
  const std::size_t per_group = count / layer.groups();
  context.parallel_for(
      std::ssize(least_scales), 4 * static_cast<std::int64_t>(length), [&](std::int64_t begin, std::int64_t end) {
        for (std::int64_t i = begin; i < end; ++i) {
          Channel channel{rows.subspan(i * length, length), {}, paired_length, format.limits(), format.clipped_like()};
          if (per_channel && !importances.empty())
            channel.importances = importances.subspan(i / per_group * length, length);
          set_channel(params, i, channel, least_scales[i]);
        }
      });
  return params;
}

qdq::LayerPlan round_to_nearest(const kernels::Context& context, const qdq::Layer& layer,
                                formats::WeightFormat format) {
  if (format.block_size > 0) return {encode_blocks(context, layer.weight(), layer.layout.axis, format.block_format())};
  const QuantParams params = weight_grid(context, layer, Filters(layer), format);
  Tensor integers = quantized(layer.weight(), params);
  if (format.used_bits > 0) {
    const auto [low, high] = format.limits();
    for (std::int8_t& code : integers.values<std::int8_t>())
      code = static_cast<std::int8_t>(std::clamp<int>(code, low, high));
  }
  return {qdq::QuantizedConstant{integers, params}};
}

}  // namespace qfuse::calibrate
