#include "runtime/ops/interpolation.h"

#include <cmath>

#include "core/convert.h"
#include "core/element_type.h"

namespace qfuse::runtime {
namespace {

/// Keys's cubic convolution kernel, in factors, for a distance below 2.
double cubic_weight(double distance, double coefficient) {
  if (distance < 1) return (distance - 1) * ((coefficient + 2) * distance * distance - distance - 1);
  return coefficient * (distance - 1) * (distance - 2) * (distance - 2);
}

}  // namespace

void Filter::taps_around(float position, std::vector<Tap>& taps) const {
  const double radius = cubic ? 2 : 1, reach = radius / scale, centre = bounded_position(position);
  const auto last = static_cast<std::int64_t>(std::floor(centre + reach));
  taps.clear();
  for (auto index = static_cast<std::int64_t>(std::ceil(centre - reach)); index <= last; ++index) {
    const double distance = std::abs(static_cast<double>(index) - centre) * scale;
    const double weight = cubic ? cubic_weight(distance, cubic_coefficient) : 1 - distance;
    if (distance < radius && weight != 0) taps.push_back({index, static_cast<float>(weight)});
  }
}

float bounded_position(float position) {
  constexpr float kFar = 1e15F;
  return std::isnan(position) ? -kFar : std::clamp(position, -kFar, kFar);
}

void Stencil::add_axis(std::int64_t length, std::span<const Tap> taps) {
  // Merging repeated indices keeps a stencil of many axes no larger than the image.
  axis_.clear();
  for (const Tap& tap : taps) {
    if (tap.index < 0 || tap.index >= length) continue;
    const auto same = std::ranges::find(axis_, tap.index, &Tap::index);
    if (same == axis_.end()) {
      axis_.push_back(tap);
    } else {
      same->weight += tap.weight;
    }
  }
  std::swap(taps_, outer_);
  taps_.clear();
  for (const Tap& outer : outer_) {
    for (const Tap& tap : axis_) taps_.push_back({outer.index * length + tap.index, outer.weight * tap.weight});
  }
}

Tensor blendable(const Tensor& values) {
  const bool fits = values.type() == ElementType::float32 || bits_of(values.type()) <= 16;
  return converted(values, fits ? ElementType::float32 : ElementType::float64);
}

Tensor restored(const Tensor& blended, ElementType type) {
  if (is_floating(type)) return converted(blended, type);
  Tensor rounded = blended.clone();
  visit_among<float, double>(rounded.type(), [&]<class T>() {
    for (T& value : rounded.values<T>()) value = std::nearbyint(value);
  });
  return converted(rounded, type);
}

}  // namespace qfuse::runtime
