#include "calibrate/fit/hessian.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/shape.h"

namespace qfuse::calibrate {

Hessian::Hessian(const kernels::Context& context, const Matrix& gram, std::span<const float> damping, bool keeps_damped)
    : order_(gram.rows()), factor_(gram.rows(), gram.rows()) {
  const std::int64_t size = gram.rows();
  std::iota(order_.begin(), order_.end(), 0);
  std::ranges::stable_sort(order_, {}, [&](std::int64_t index) { return gram[index][index]; });
  std::vector<std::int64_t> places(size);
  for (std::int64_t i = 0; i < size; ++i) places[order_[i]] = i;
  // Row by row, since a column of a large matrix misses the cache with every element.
  context.parallel_for(size, size, [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t i = begin; i < end; ++i) {
      float* const row = factor_[places[i]];
      for (std::int64_t j = 0; j <= i; ++j) row[places[j]] = gram[i][j];
      row[places[i]] += damping[i];
    }
  });
  constexpr std::int64_t kTile = 32;
  for (std::int64_t left = 0; left < size; left += kTile) {
    for (std::int64_t i = left; i < size; ++i) {
      for (std::int64_t j = left; j < std::min(left + kTile, i); ++j) factor_[j][i] = factor_[i][j] += factor_[j][i];
    }
  }
  if (keeps_damped) damped_ = factor_;
  factorize(context, factor_, std::ranges::min(damping) / 2);
  for (std::int64_t i = 0; i < size; ++i) std::fill(factor_[i] + i + 1, factor_[i] + size, 0);
}

std::vector<float> Hessian::pivots() const {
  std::vector<float> pivots(order_.size());
  for (std::int64_t i = 0; i < factor_.rows(); ++i) pivots[order_[i]] = factor_[i][i] * factor_[i][i];
  return pivots;
}

Matrix Hessian::sorted(const Matrix& matrix) const {
  Matrix result(matrix.rows(), matrix.columns());
  for (std::int64_t i = 0; i < matrix.rows(); ++i) std::copy_n(matrix[order_[i]], matrix.columns(), result[i]);
  return result;
}

Matrix Hessian::goal(const kernels::Context& context, const Matrix& first_half, const Matrix& second_half) const {
  Matrix goal = sorted(first_half), other = sorted(second_half);
  solve_lower(context, factor_, goal);
  solve_lower(context, factor_, other);
  const std::int64_t channels = goal.columns();
  std::vector<double> weights(channels, 1e-30);  // so that each channel has the same say
  for (std::int64_t i = 0; i < goal.rows(); ++i) {
    for (std::int64_t channel = 0; channel < channels; ++channel)
      weights[channel] += std::pow(goal[i][channel], 2) + std::pow(other[i][channel], 2);
  }
  constexpr std::int64_t kValuesPerEstimate = 256;
  const std::int64_t band =
      divide_up(goal.rows(), std::max<std::int64_t>(goal.rows() / divide_up(kValuesPerEstimate, channels), 1));
  for (std::int64_t begin = 0; begin < goal.rows(); begin += band) {
    const std::int64_t end = std::min(begin + band, goal.rows());
    std::vector<double> products(channels), squares(channels);
    for (std::int64_t i = begin; i < end; ++i) {
      float* const own = goal[i];
      const float* const others = other[i];
      for (std::int64_t channel = 0; channel < channels; ++channel) {
        products[channel] += 4.0 * own[channel] * others[channel];
        own[channel] += others[channel];
        squares[channel] += static_cast<double>(own[channel]) * own[channel];
      }
    }
    const auto total = [&](const std::vector<double>& sums) {
      return std::transform_reduce(sums.begin(), sums.end(), weights.begin(), 0.0, std::plus(), std::divides());
    };
    const double shared = total(products), all = total(squares);
    const auto trust = static_cast<float>(shared > 0 ? shared / all : 0);
    for (float& value : std::span(goal[begin], (end - begin) * channels)) value *= trust;
  }
  return goal;
}

}  // namespace qfuse::calibrate
