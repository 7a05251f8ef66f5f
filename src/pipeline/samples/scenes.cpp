#include "pipeline/samples/scenes.h"

#include <algorithm>
#include <cmath>

#include "core/convert.h"
#include "core/element_type.h"
#include "core/noise.h"

namespace qfuse::pipeline {

Scenes::Sketch::Sketch(const Tensor& tensor) {
  if (bits_of(tensor.type()) < 8 || tensor.size() == 0) return;
  // Tokens are no nearer for having close numbers, so they count only if they are equal. Pixels are magnitudes.
  const bool has_magnitudes = is_floating(tensor.type()) || tensor.type() == ElementType::uint8;
  const Tensor floats = converted(tensor, ElementType::float32);
  double sum = 0, squares = 0;
  for (std::uint64_t index = 0; const double value : floats.values<float>()) {
    const std::uint64_t bits = scrambled(has_magnitudes ? 0 : std::hash<double>{}(value), index++);
    const double term = has_magnitudes ? value : 1;
    sums[(bits >> 1) % sums.size()] += term * (static_cast<double>(bits & 1) * 2 - 1);
    sum += term;
    squares += term * term;
  }
  variation = std::max(squares - sum * sum / static_cast<double>(tensor.size()), 0.0);
}

bool Scenes::Sketch::is_near(const Sketch& other) const {
  constexpr double kNear = 0.02;  // of the variation. Two pictures of the same kind of thing differ by far more
  double distance = 0;
  for (std::size_t i = 0; i < sums.size(); ++i) distance += (sums[i] - other.sums[i]) * (sums[i] - other.sums[i]);
  return distance <= kNear * std::min(variation, other.variation);
}

calibrate::Scene Scenes::of(const std::vector<Tensor>& inputs) {
  constexpr std::size_t kMostRemembered = 1024;
  std::vector<Sketch> sketches(inputs.begin(), inputs.end());
  for (std::size_t age = 0; age < latest_.size(); ++age) {
    if (std::ranges::equal(sketches, latest_[age], &Sketch::is_near)) return {count_ - 1 - age, false};
  }
  if (latest_.size() == kMostRemembered) latest_.pop_back();
  latest_.push_front(std::move(sketches));
  return {count_++, true};
}

}  // namespace qfuse::pipeline
