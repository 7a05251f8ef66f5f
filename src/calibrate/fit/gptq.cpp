#include "calibrate/fit/gptq.h"

#include <algorithm>
#include <cmath>

#include "core/pair_rule.h"
#include "core/shape.h"
#include "kernels/clones.h"

namespace qfuse::calibrate {
namespace {

QFUSE_FOR_EACH_WIDTH void round_in_pairs(float* __restrict values, const float* low, const float* high,
                                         const float* partners, std::int64_t count) {
  constexpr auto kLimit = static_cast<float>(kLargestPairSum);
  for (std::int64_t i = 0; i < count; ++i) {
    const float least = low[i], most = high[i];
    values[i] = formats::nearest_integer(values[i], std::max(least, -kLimit - partners[i]),
                                         std::min(most, kLimit - partners[i]));
  }
}

/// One stretch of weights. Its matrices have a row per weight, in the Hessian's order.
class Stretch {
 public:
  /// `first` is the place of its first weight in the grid.
  Stretch(kernels::Context& context, const Hessian& hessian, const MatrixView& weights, Matrix goal, std::int64_t first,
          bool paired)
      : context_(context),
        first_(first),
        order_(hessian.order()),
        partners_(order_.size(), -1),
        factor_(hessian.factor()),
        weights_(hessian.sorted(Matrix(weights.transposed()))),
        goal_(std::move(goal)),
        hessian_(hessian.damped()) {
    if (paired) find_partners();
  }

  struct Attempt {
    Matrix integers;
    std::vector<double> errors;  // per output channel
  };

  Attempt round(const Grid& grid) const {
    constexpr std::int64_t kBlock = 32;
    const std::int64_t size = factor_.rows(), channels = weights_.columns();
    Attempt attempt{Matrix(size, channels), std::vector<double>(channels)};
    Matrix missing = goal_;  // the goal, less what the moves so far have given
    for (std::int64_t end = size; end > 0; end -= kBlock) {
      const std::int64_t begin = std::max<std::int64_t>(end - kBlock, 0);
      Matrix moves(end - begin, channels);
      context_.parallel_for(channels, kBlock * kBlock / 4, [&](std::int64_t from, std::int64_t to) {
        for (std::int64_t i = end - 1; i >= begin; --i) {
          round_row(grid, i, missing[i], attempt, moves[i - begin], from, to);
          for (std::int64_t j = begin; j < i; ++j)
            add_multiple(moves[i - begin] + from, -factor_[i][j], to - from, missing[j] + from);
        }
      });
      add_product(context_, factor_.view().block(begin, 0, end - begin, begin).transposed(), moves.view(), -1, missing);
    }
    return attempt;
  }

  /// Moves single weights by whole steps, for as long as that lowers the error.
  void descend(const Grid& grid, Attempt& attempt) const {
    Matrix slopes = multiply(context_, hessian_.view(), moves_of(grid, attempt.integers).view());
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
  std::vector<double> noise_of(const Grid& grid, const Attempt& attempt, float damping) const {
    std::vector<double> noise = attempt.errors;
    for (std::int64_t i = 0; i < factor_.rows(); ++i) {
      const float* step = grid.step[block_of(grid, i)];
      for (std::size_t channel = 0; channel < noise.size(); ++channel)
        noise[channel] -= damping * std::pow(step[channel], 2) / 10;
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
  void find_partners() {
    std::vector<std::int64_t> places(order_.size());
    for (std::int64_t i = 0; i < std::ssize(order_); ++i) places[order_[i]] = i;
    for (std::size_t index = 0; index + 1 < places.size(); index += 2) {
      partners_[places[index]] = places[index + 1];
      partners_[places[index + 1]] = places[index];
    }
  }

  std::int64_t block_of(const Grid& grid, std::int64_t i) const { return (first_ + order_[i]) / grid.block_size; }

  /// Moves the values for some channels to the nearest allowed integers. A partner that is not rounded yet is still 0.
  void allow(const Grid& grid, const Attempt& attempt, std::int64_t i, std::int64_t block, std::int64_t from,
             std::int64_t to, float* __restrict values) const {
    const float *const low = grid.low[block] + from, *const high = grid.high[block] + from;
    if (partners_[i] >= 0) return round_in_pairs(values, low, high, attempt.integers[partners_[i]] + from, to - from);
    for (std::int64_t k = 0; k < to - from; ++k) values[k] = grid.number->nearest(values[k], low[k], high[k]);
  }

  void round_row(const Grid& grid, std::int64_t i, const float* missing, Attempt& attempt, float* moves,
                 std::int64_t from, std::int64_t to) const {
    const std::int64_t block = block_of(grid, i);
    const float pivot = factor_[i][i];
    const float *const steps = grid.step[block], *const weights = weights_[i];
    float *const integers = attempt.integers[i], *const ideals = moves;
    // In loops that are simple enough to be vectorized.
    for (std::int64_t channel = from; channel < to; ++channel) {
      ideals[channel] = weights[channel] + missing[channel] / pivot;
      integers[channel] = ideals[channel] / steps[channel];
    }
    allow(grid, attempt, i, block, from, to, integers + from);
    for (std::int64_t channel = from; channel < to; ++channel) {
      const double error = (integers[channel] * steps[channel] - ideals[channel]) * pivot;
      attempt.errors[channel] += error * error;
      moves[channel] = integers[channel] * steps[channel] - weights[channel];
    }
  }

  bool sweep_once(const Grid& grid, Attempt& attempt, std::int64_t channel, float* slopes) const {
    bool moved = false;
    for (std::int64_t i = 0; i < hessian_.rows(); ++i) {
      const std::int64_t block = block_of(grid, i);
      const float step = grid.step[block][channel], curvature = hessian_[i][i];
      if (std::abs(slopes[i]) <= curvature * step / 2) continue;
      float& integer = attempt.integers[i][channel];
      float better = integer - slopes[i] / (curvature * step);
      allow(grid, attempt, i, block, channel, channel + 1, &better);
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
  const std::vector<std::int64_t>& order_;
  std::vector<std::int64_t> partners_;  // -1 for none
  const Matrix& factor_;
  Matrix weights_;
  Matrix goal_;
  const Matrix& hessian_;  // for descend()
};

/// The fewer patches there are for each weight, the less their correlations can be trusted.
float damping_for(const Matrix& gram, std::int64_t patches) {
  constexpr double kDoubtedPatches = 10;  // however few the weights are, as after a global pool
  double trace = 0;
  for (std::int64_t i = 0; i < gram.rows(); ++i) trace += gram[i][i];
  const auto size = static_cast<double>(gram.rows());
  const double share = 0.001 + (0.1 * size + kDoubtedPatches) / static_cast<double>(patches);
  return trace > 1e-30 ? static_cast<float>(trace / size * share) : 1;
}

Matrix goal_for(const kernels::Context& context, const Hessian& hessian, const MatrixView& patches,
                const MatrixView& residuals) {
  const auto correlate = [&](std::int64_t first, std::int64_t count) {
    return multiply(context, patches.block(0, first, patches.rows, count),
                    residuals.block(0, first, residuals.rows, count).transposed());
  };
  const std::int64_t half = patches.columns / 2;
  return hessian.goal(context, correlate(0, half), correlate(half, patches.columns - half));
}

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

Grid grid_of(const formats::BlockedWeight& blocks, std::int64_t first, std::int64_t count) {
  const Matrix empty(blocks.blocks(), count);
  Grid grid{empty, empty, empty, blocks.format().block_size};
  for (std::int64_t block = 0; block < blocks.blocks(); ++block) {
    for (std::int64_t channel = 0; channel < count; ++channel) {
      const formats::BlockParams params = blocks.params(first + channel, block);
      grid.step[block][channel] = params.scale;
      grid.low[block][channel] = static_cast<float>(-params.zero_point);
      grid.high[block][channel] = static_cast<float>(blocks.format().last_code() - params.zero_point);
    }
  }
  return grid;
}

Matrix gptq(kernels::Context& context, const Hessian& hessian, const MatrixView& weights, const Grid& grid,
            Matrix goal) {
  const Stretch stretch(context, hessian, weights, std::move(goal), 0, grid.paired);
  Stretch::Attempt attempt = stretch.round(grid);
  if (hessian.damped().rows() > 0) stretch.descend(grid, attempt);
  return stretch.unsorted(attempt.integers);
}

Rounded gptq(kernels::Context& context, RoundingProblem problem) {
  const std::int64_t length = problem.weights.columns, channels = problem.weights.rows;
  Grid& grid = problem.grid;
  Rounded result{.integers = Matrix(channels, length), .noise = std::vector<double>(channels)};

  const std::int64_t stride = round_up(divide_up(length, divide_up(length, problem.longest_stretch)), 2);
  for (std::int64_t first = 0; first < length; first += stride) {
    const std::int64_t size = std::min(stride, length - first);
    const MatrixView patches = problem.patches.row_block(first, size);
    const Matrix gram = lower_gram(context, patches);
    const float damping = damping_for(gram, patches.columns);
    const Hessian hessian(context, gram, std::vector(size, damping), problem.thorough);
    const Stretch stretch(context, hessian, problem.weights.block(0, first, channels, size),
                          goal_for(context, hessian, patches, problem.residuals.view()), first, grid.paired);
    Stretch::Attempt attempt = stretch.round(grid);
    if (problem.thorough && problem.free_steps && size == length) try_other_steps(stretch, grid, attempt);
    if (problem.thorough) stretch.descend(grid, attempt);
    result.integers.add(stretch.unsorted(attempt.integers).view(), 1, 0, first);
    const std::vector<double> noise = stretch.noise_of(grid, attempt, damping);
    for (std::int64_t channel = 0; channel < channels; ++channel)
      result.noise[channel] += noise[channel] / static_cast<double>(problem.patches.columns);
    if (first + size == length) break;
    const Matrix moves = stretch.unsorted(stretch.moves_of(grid, std::move(attempt.integers)));
    add_product(context, moves.view(), patches, -1, problem.residuals);
  }
  result.step = std::move(grid.step);
  return result;
}

}  // namespace qfuse::calibrate
