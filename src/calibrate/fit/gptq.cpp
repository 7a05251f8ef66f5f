#include "calibrate/fit/gptq.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/pair_rule.h"
#include "core/shape.h"

namespace qfuse::calibrate {
namespace {

/// One stretch of weights, sorted so that the one with the strongest input comes last and is rounded first.
/// Its matrices have a row per weight, in that order.
class Stretch {
 public:
  Stretch(kernels::Context& context, const RoundingProblem& problem, std::int64_t first, std::int64_t size)
      : context_(context), first_(first), order_(size), partners_(size, -1) {
    const MatrixView patches = problem.patches.row_block(first, size);
    const Matrix hessian = lower_gram(context, patches);
    std::iota(order_.begin(), order_.end(), 0);
    std::ranges::stable_sort(order_, {}, [&](std::int64_t index) { return hessian[index][index]; });
    if (problem.grid.paired) find_partners();
    damping_ = damping_for(hessian, patches.columns);
    factor_ = Matrix(size, size);
    context.parallel_for(size, size, [&](std::int64_t begin, std::int64_t end) {
      for (std::int64_t i = begin; i < end; ++i) {
        for (std::int64_t j = 0; j <= i; ++j)
          factor_[i][j] = hessian[std::max(order_[i], order_[j])][std::min(order_[i], order_[j])];
        factor_[i][i] += damping_;
      }
    });
    weights_ = sorted(Matrix(problem.weights.block(0, first, problem.weights.rows, size).transposed()));
    if (problem.thorough) hessian_ = factor_;
    factorize(context, factor_, damping_ / 2);
    find_goal(patches, problem.residuals.view());
  }

  struct Attempt {
    Matrix integers;
    std::vector<double> errors;  // per output channel
  };

  Attempt round(const Grid& grid) const {
    constexpr std::int64_t kBlock = 64;
    const std::int64_t size = factor_.rows(), channels = weights_.columns();
    Attempt attempt{Matrix(size, channels), std::vector<double>(channels)};
    Matrix missing = goal_;  // the goal, less what the moves so far have given
    for (std::int64_t end = size; end > 0; end -= kBlock) {
      const std::int64_t begin = std::max<std::int64_t>(end - kBlock, 0);
      Matrix moves(end - begin, channels);
      context_.parallel_for(channels, kBlock * kBlock / 4, [&](std::int64_t from, std::int64_t to) {
        for (std::int64_t i = end - 1; i >= begin; --i) {
          round_row(grid, i, missing[i], attempt, moves[i - begin], from, to);
          for (std::int64_t j = begin; j < i; ++j) {
            const float factor = factor_[i][j];
            float* const target = missing[j];
            for (std::int64_t channel = from; channel < to; ++channel)
              target[channel] -= factor * moves[i - begin][channel];
          }
        }
      });
      add_product(context_, factor_.view().block(begin, 0, end - begin, begin).transposed(), moves.view(), -1, missing);
    }
    return attempt;
  }

  /// Moves single weights by whole steps, for as long as that lowers the error.
  void descend(const Grid& grid, Attempt& attempt) {
    for (std::int64_t i = 0; i < hessian_.rows(); ++i) {
      for (std::int64_t j = 0; j < i; ++j) hessian_[j][i] = hessian_[i][j];
    }
    Matrix slopes = multiply(context_, hessian_.view(), moves_of(grid, attempt.integers).view());
    for (std::int64_t i = 0; i < factor_.rows(); ++i) std::fill(factor_[i] + i + 1, factor_[i] + factor_.columns(), 0);
    add_product(context_, factor_.view(), goal_.view(), -1, slopes);
    slopes = Matrix(slopes.view().transposed());
    context_.parallel_for(slopes.rows(), 16 * slopes.columns(), [&](std::int64_t from, std::int64_t to) {
      constexpr int kMostSweeps = 8;
      for (std::int64_t channel = from; channel < to; ++channel) {
        for (int sweep = 0; sweep < kMostSweeps && sweep_once(grid, attempt, channel, slopes[channel]);) ++sweep;
      }
    });
  }

  /// The errors without the damping's part, which no patch sees. Rounding makes about a tenth of a squared step of
  /// that.
  std::vector<double> noise_of(const Grid& grid, const Attempt& attempt) const {
    std::vector<double> noise = attempt.errors;
    for (std::int64_t i = 0; i < factor_.rows(); ++i) {
      const float* step = grid.step[block_of(grid, i)];
      for (std::size_t channel = 0; channel < noise.size(); ++channel)
        noise[channel] -= damping_ * std::pow(step[channel], 2) / 10;
    }
    for (std::size_t channel = 0; channel < noise.size(); ++channel)
      noise[channel] = std::max({noise[channel], attempt.errors[channel] / 10, 0.0});
    return noise;
  }

  /// How far each weight has moved.
  Matrix moves_of(const Grid& grid, Matrix integers) const {
    for (std::int64_t i = 0; i < integers.rows(); ++i) {
      const float* step = grid.step[block_of(grid, i)];
      for (std::int64_t channel = 0; channel < integers.columns(); ++channel)
        integers[i][channel] = integers[i][channel] * step[channel] - weights_[i][channel];
    }
    return integers;
  }

  /// With a row per output channel, and the weights in their own order.
  Matrix unsorted(const Matrix& matrix) const {
    Matrix result(matrix.rows(), matrix.columns());
    for (std::int64_t i = 0; i < matrix.rows(); ++i) std::copy_n(matrix[i], matrix.columns(), result[order_[i]]);
    return Matrix(result.view().transposed());
  }

 private:
  /// The fewer patches there are for each weight, the less their correlations can be trusted.
  static float damping_for(const Matrix& hessian, std::int64_t patches) {
    constexpr double kDoubtedPatches = 10;  // however few the weights are, as after a global pool
    double trace = 0;
    for (std::int64_t i = 0; i < hessian.rows(); ++i) trace += hessian[i][i];
    const auto size = static_cast<double>(hessian.rows());

    const double share = 0.001 + (0.1 * size + kDoubtedPatches) / static_cast<double>(patches);
    return trace > 1e-30 ? static_cast<float>(trace / size * share) : 1;
  }

  /// A least-squares fit also learns its residuals' chance, and each later layer would add to that. So it is made on
  /// both halves of the patches, and kept as far as they agree.
  void find_goal(const MatrixView& patches, const MatrixView& residuals) {
    const auto fit_on = [&](std::int64_t first, std::int64_t count) {
      Matrix goal = sorted(multiply(context_, patches.block(0, first, patches.rows, count),
                                    residuals.block(0, first, residuals.rows, count).transposed()));
      solve_lower(context_, factor_, goal);
      return goal;
    };
    const std::int64_t half = patches.columns / 2, channels = residuals.rows;
    goal_ = fit_on(0, half);
    const Matrix other = fit_on(half, patches.columns - half);
    std::vector<double> weights(channels, 1e-30);  // so that each channel has the same say
    for (std::int64_t i = 0; i < goal_.rows(); ++i) {
      for (std::int64_t channel = 0; channel < channels; ++channel)
        weights[channel] += std::pow(goal_[i][channel], 2) + std::pow(other[i][channel], 2);
    }
    constexpr std::int64_t kValuesPerEstimate = 256;
    const std::int64_t band =
        divide_up(goal_.rows(), std::max<std::int64_t>(goal_.rows() / divide_up(kValuesPerEstimate, channels), 1));
    for (std::int64_t begin = 0; begin < goal_.rows(); begin += band) {
      const std::int64_t end = std::min(begin + band, goal_.rows());
      double shared = 0, all = 0;
      for (std::int64_t i = begin; i < end; ++i) {
        for (std::int64_t channel = 0; channel < channels; ++channel) {
          shared += 4.0 * goal_[i][channel] * other[i][channel] / weights[channel];
          all += std::pow(goal_[i][channel] += other[i][channel], 2) / weights[channel];
        }
      }

      const auto trust = static_cast<float>(shared > 0 ? shared / all : 0);
      for (float& value : std::span(goal_[begin], (end - begin) * channels)) value *= trust;
    }
  }

  void find_partners() {
    std::vector<std::int64_t> places(order_.size());
    for (std::int64_t i = 0; i < std::ssize(order_); ++i) places[order_[i]] = i;
    for (std::size_t index = 0; index + 1 < places.size(); index += 2) {
      partners_[places[index]] = places[index + 1];
      partners_[places[index + 1]] = places[index];
    }
  }

  Matrix sorted(const Matrix& matrix) const {
    Matrix result(matrix.rows(), matrix.columns());
    for (std::int64_t i = 0; i < matrix.rows(); ++i) std::copy_n(matrix[order_[i]], matrix.columns(), result[i]);
    return result;
  }

  std::int64_t block_of(const Grid& grid, std::int64_t i) const { return (first_ + order_[i]) / grid.block_size; }

  /// The allowed integer that is nearest to `ideal`. A partner that has not been rounded yet is still 0.
  float allowed(const Grid& grid, const Attempt& attempt, std::int64_t i, std::int64_t block, std::int64_t channel,
                float ideal) const {
    constexpr auto kLimit = static_cast<float>(kLargestPairSum);
    const float low = grid.low[block][channel], high = grid.high[block][channel];
    if (partners_[i] < 0) return grid.number->nearest(ideal, low, high);
    const float partner = attempt.integers[partners_[i]][channel];
    return formats::nearest_integer(ideal, std::max(low, -kLimit - partner), std::min(high, kLimit - partner));
  }

  void round_row(const Grid& grid, std::int64_t i, const float* missing, Attempt& attempt, float* moves,
                 std::int64_t from, std::int64_t to) const {
    const std::int64_t block = block_of(grid, i);
    const float pivot = factor_[i][i];
    for (std::int64_t channel = from; channel < to; ++channel) {
      const float step = grid.step[block][channel], ideal = weights_[i][channel] + missing[channel] / pivot;
      const float integer = allowed(grid, attempt, i, block, channel, ideal / step);
      attempt.integers[i][channel] = integer;
      moves[channel] = integer * step - weights_[i][channel];
      const double error = (integer * step - ideal) * pivot;
      attempt.errors[channel] += error * error;
    }
  }

  bool sweep_once(const Grid& grid, Attempt& attempt, std::int64_t channel, float* slopes) const {
    bool moved = false;
    for (std::int64_t i = 0; i < hessian_.rows(); ++i) {
      const std::int64_t block = block_of(grid, i);
      const float step = grid.step[block][channel], curvature = hessian_[i][i];
      if (std::abs(slopes[i]) <= curvature * step / 2) continue;
      float& integer = attempt.integers[i][channel];
      const float ideal = integer - slopes[i] / (curvature * step);
      const float better = allowed(grid, attempt, i, block, channel, ideal);
      if (better == integer) continue;
      const float move = (better - std::exchange(integer, better)) * step;
      attempt.errors[channel] += move * (2 * slopes[i] + move * curvature);
      for (std::int64_t j = 0; j < hessian_.rows(); ++j) slopes[j] += move * hessian_[i][j];
      moved = true;
    }
    return moved;
  }

  kernels::Context& context_;
  std::int64_t first_;
  std::vector<std::int64_t> order_;
  std::vector<std::int64_t> partners_;  // -1 for none
  Matrix factor_;
  Matrix weights_;
  Matrix goal_;
  Matrix hessian_;  // kept for descend()
  float damping_ = 0;
};

/// Rounds with several multiples of each channel's step, and keeps the best.
void try_other_steps(const Stretch& stretch, Grid& grid, Stretch::Attempt& best) {
  Grid other = grid;
  const Matrix original = grid.step;
  for (const float factor : {0.85F, 0.9F, 0.95F, 1.05F, 1.1F, 1.2F, 1.3F}) {
    for (std::int64_t channel = 0; channel < original.columns(); ++channel)
      other.step[0][channel] = original[0][channel] * factor;
    const Stretch::Attempt attempt = stretch.round(other);
    for (std::int64_t channel = 0; channel < original.columns(); ++channel) {
      if (!(attempt.errors[channel] < best.errors[channel])) continue;
      best.errors[channel] = attempt.errors[channel];
      grid.step[0][channel] = other.step[0][channel];
      for (std::int64_t i = 0; i < best.integers.rows(); ++i) best.integers[i][channel] = attempt.integers[i][channel];
    }
  }
}

}  // namespace

Rounded gptq(kernels::Context& context, RoundingProblem problem) {
  const std::int64_t length = problem.weights.columns, channels = problem.weights.rows;
  Grid& grid = problem.grid;
  Rounded result{.integers = Matrix(channels, length), .noise = std::vector<double>(channels)};

  const std::int64_t stride = round_up(divide_up(length, divide_up(length, problem.longest_stretch)), 2);
  for (std::int64_t first = 0; first < length; first += stride) {
    const std::int64_t size = std::min(stride, length - first);
    Stretch stretch(context, problem, first, size);
    Stretch::Attempt attempt = stretch.round(grid);
    if (problem.thorough && problem.free_steps && size == length) try_other_steps(stretch, grid, attempt);
    if (problem.thorough) stretch.descend(grid, attempt);
    result.integers.add(stretch.unsorted(attempt.integers).view(), 1, 0, first);
    const std::vector<double> noise = stretch.noise_of(grid, attempt);
    for (std::int64_t channel = 0; channel < channels; ++channel)
      result.noise[channel] += noise[channel] / static_cast<double>(problem.patches.columns);
    if (first + size == length) break;
    const Matrix moves = stretch.unsorted(stretch.moves_of(grid, std::move(attempt.integers)));
    add_product(context, moves.view(), problem.patches.row_block(first, size), -1, problem.residuals);
  }
  result.step = std::move(grid.step);
  return result;
}

}  // namespace qfuse::calibrate
