#include "pipeline/samples/sketch.h"

#include <algorithm>
#include <cmath>

#include "core/convert.h"
#include "core/element_type.h"
#include "core/noise.h"

namespace qfuse::pipeline {

Sketch::Sketch(const std::vector<Tensor>& inputs) {
  for (const Tensor& tensor : inputs) {
    Input& input = inputs_.emplace_back();
    if (bits_of(tensor.type()) < 8 || tensor.size() == 0) continue;
    // Tokens are no nearer for having close numbers, so they count only if they are equal. Pixels are magnitudes.
    const bool has_magnitudes = is_floating(tensor.type()) || tensor.type() == ElementType::uint8;
    const Tensor floats = converted(tensor, ElementType::float32);
    double sum = 0, squares = 0;
    for (std::uint64_t index = 0; const double value : floats.values<float>()) {
      const std::uint64_t bits = scrambled(has_magnitudes ? 0 : std::hash<double>{}(value), index++);
      const double term = has_magnitudes ? value : 1;
      input.sums[(bits >> 1) % input.sums.size()] += term * (static_cast<double>(bits & 1) * 2 - 1);
      sum += term;
      squares += term * term;
    }
    input.variation = std::max(squares - sum * sum / static_cast<double>(tensor.size()), 0.0);
  }
}

bool Sketch::is_near(const Sketch& other) const {
  constexpr double kNear = 0.02;  // of the variation. Two pictures of the same kind of thing differ by far more
  return std::ranges::equal(inputs_, other.inputs_, [](const Input& left, const Input& right) {
    double distance = 0;
    for (std::size_t i = 0; i < left.sums.size(); ++i) distance += std::pow(left.sums[i] - right.sums[i], 2);
    return distance <= kNear * std::min(left.variation, right.variation);
  });
}

}  // namespace qfuse::pipeline
