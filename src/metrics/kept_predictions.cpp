#include "metrics/kept_predictions.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/convert.h"
#include "core/noise.h"

namespace qfuse::metrics {
namespace {

void keep_of_row(std::span<const float> logits, std::uint64_t seed, std::span<std::int32_t> tokens,
                 std::span<float> shifts) {
  const auto half = std::ssize(tokens) / 2;
  const auto logit_of = [&](std::int32_t token) { return std::isnan(logits[token]) ? -INFINITY : logits[token]; };
  std::vector<std::int32_t> order(logits.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::nth_element(order, order.begin() + half, std::greater(), logit_of);
  std::copy_n(order.begin(), tokens.size(), tokens.begin());

  const std::span<const std::int32_t> tail = std::span(order).subspan(half);
  const float top = logit_of(tail[0]);
  std::vector<double> sums(tail.size());
  std::transform_inclusive_scan(tail.begin(), tail.end(), sums.begin(), std::plus(),
                                [&](std::int32_t token) -> double { return std::exp(logit_of(token) - top); });
  const double step = sums.back() / static_cast<double>(half);
  if (!(step > 0 && std::isfinite(step))) return;
  const double start = static_cast<double>(scrambled(0, seed) >> 11) * 0x1p-53;
  for (std::int64_t draw = 0; draw < half; ++draw) {
    const auto place = std::upper_bound(sums.begin(), sums.end() - 1, (start + static_cast<double>(draw)) * step);
    const std::int32_t token = tokens[half + draw] = tail[place - sums.begin()];
    shifts[half + draw] = static_cast<float>(std::log(step)) + top - logits[token];
  }
}

}  // namespace

KeptPredictions::KeptPredictions(const Tensor& reference, std::int64_t count) : shape(reference.shape()) {
  Shape kept = shape;
  kept.back() = count;
  tokens = Tensor(ElementType::int32, kept);
  shifts = Tensor(ElementType::float32, kept);
  const Tensor logits = converted(reference, ElementType::float32);
  const std::size_t length = shape.back();
  for (std::size_t row = 0; row < reference.size() / length; ++row) {
    keep_of_row(logits.values<float>().subspan(row * length, length), row,
                tokens.values<std::int32_t>().subspan(row * count, count),
                shifts.values<float>().subspan(row * count, count));
  }
}

Tensor KeptPredictions::of(const Tensor& logits) const {
  if (logits.shape() != shape) return logits;
  Tensor kept = shifts.clone();
  const std::span<float> values = kept.values<float>();
  const Tensor floats = converted(logits, ElementType::float32);
  const std::span<const float> all = floats.values<float>();
  const std::span<const std::int32_t> places = tokens.values<std::int32_t>();
  const std::size_t count = tokens.shape().back();
  for (std::size_t i = 0; i < values.size(); ++i) values[i] += all[i / count * shape.back() + places[i]];
  return kept;
}

}  // namespace qfuse::metrics
