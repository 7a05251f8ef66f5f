#include "calibrate/fit/gptq.h"

#include <cmath>
#include <numeric>

#include "core/pair_rule.h"
#include "support/catch.h"
#include "support/random.h"

namespace qfuse::calibrate {

using testing::Random;

namespace {

Matrix random_matrix(Random& random, std::int64_t rows, std::int64_t columns) {
  return Matrix({random.normal(rows * columns).data(), rows, columns});
}

Matrix filled(std::int64_t rows, std::int64_t columns, float value) {
  return Matrix({std::vector(rows * columns, value).data(), rows, columns});
}

/// Inputs that are mostly mixtures of a few sources, as neighbouring pixels are.
struct Layer {
  kernels::Context context{kernels::find_isa("auto")};
  Random random{7};
  std::int64_t length = 151, channels = 9;
  Matrix mixing = random_matrix(random, length, 20);
  Matrix weights = random_matrix(random, channels, length);

  Matrix patches(std::int64_t count) {
    Matrix result = multiply(context, mixing.view(), random_matrix(random, 20, count).view());
    result.add(random_matrix(random, length, count).view(), 0.5F);
    return result;
  }

  RoundingProblem problem(const Matrix& inputs, float step, float limit) const {
    return {inputs.view(),
            weights.view(),
            Matrix(channels, inputs.columns()),
            {filled(1, channels, step), filled(1, channels, -limit), filled(1, channels, limit), length}};
  }

  /// Of `integers` times `steps` on `inputs`, against the float weights on `exact`.
  double error(Matrix integers, const Matrix& steps, const Matrix& inputs, const Matrix& exact) {
    for (std::int64_t channel = 0; channel < channels; ++channel) {
      for (float& value : integers.row(channel)) value *= steps[0][channel];
    }
    Matrix difference = multiply(context, integers.view(), inputs.view());
    add_product(context, weights.view(), exact.view(), -1, difference);
    return std::transform_reduce(difference[0], difference[channels], difference[0], 0.0) /
           static_cast<double>(inputs.columns());
  }
};

}  // namespace

TEST_CASE("a product of blocks lands in its block of the target, the same on any number of threads") {
  Random random(2);
  const auto [rows, depth, columns] =
      GENERATE(table<int, int, int>({{1, 1, 1}, {250, 800, 130}, {61, 9, 1100}, {2, 1600, 3}, {3, 0, 2}}));
  const Matrix first = random_matrix(random, 1603, 1602), second = random_matrix(random, 1601, 1604);
  const bool transposes = GENERATE(false, true);
  const MatrixView left = (transposes ? first.view().transposed() : first.view()).block(1, 2, rows, depth);
  const MatrixView right = (transposes ? second.view() : second.view().transposed()).block(1, 0, depth, columns);
  Matrix one = filled(rows + 2, columns + 1, 5), three = one;
  add_product(kernels::Context(kernels::find_isa("auto"), 1), left, right, -2, one, 2, 1);
  add_product(kernels::Context(kernels::find_isa("auto"), 3), left, right, -2, three, 2, 1);
  CHECK(std::equal(one[0], one[one.rows()], three[0]));
  double worst = 0;
  for (std::int64_t i = 0; i < one.rows(); ++i) {
    for (std::int64_t j = 0; j < one.columns(); ++j) {
      double expected = 5;
      for (std::int64_t k = 0; k < depth && i >= 2 && j >= 1; ++k) expected -= 2.0 * left(i - 2, k) * right(k, j - 1);
      worst = std::max(worst, std::abs(one[i][j] - expected));
    }
  }
  CHECK(worst < 1e-3);
}

TEST_CASE("a Cholesky factor multiplies back to its matrix, and solves for it") {
  kernels::Context context(kernels::find_isa("auto"), 2);
  Random random(1);
  const std::int64_t size = GENERATE(1, 7, 128, 300);
  const Matrix x = random_matrix(random, size, 2 * size + 3), right = random_matrix(random, size, 3);
  Matrix factor = lower_gram(context, x.view()), solution = right;
  factorize(context, factor, 0);
  solve_lower(context, factor, solution);
  double worst = 0;
  for (std::int64_t i = 0; i < size; ++i) {
    for (std::int64_t j = 0; j <= i; ++j) {
      const double expected = std::transform_reduce(x[i], x[i + 1], x[j], 0.0);
      worst = std::max(worst, std::abs(std::transform_reduce(factor[j], factor[j] + j + 1, factor[i], 0.0) - expected));
    }
    double restored = 0;
    for (std::int64_t j = 0; j <= i; ++j) restored += factor[i][j] * solution[j][2];
    worst = std::max(worst, std::abs(restored - right[i][2]));
  }
  CHECK(worst < 2e-3);
}

TEST_CASE("error feedback beats nearest rounding on patches that it has not seen, and searching longer beats that") {
  constexpr float kStep = 0.4F;
  Layer layer;
  const Matrix seen = layer.patches(3000), unseen = layer.patches(1000);
  Matrix nearest = layer.weights;
  for (float& value : std::span(nearest[0], nearest[layer.channels])) value = std::round(value / kStep);
  RoundingProblem problem = layer.problem(seen, kStep, 7);
  const Rounded plain = gptq(layer.context, problem);
  problem.thorough = problem.free_steps = true;
  const Rounded thorough = gptq(layer.context, problem);
  const double error = layer.error(plain.integers, plain.step, unseen, unseen);
  CHECK(error < layer.error(nearest, plain.step, unseen, unseen) / 3);
  CHECK(layer.error(thorough.integers, thorough.step, unseen, unseen) < 0.9 * error);
  CHECK(std::abs(std::log(std::reduce(plain.noise.begin(), plain.noise.end()) / error)) < 0.3);
}

TEST_CASE("a fit absorbs what earlier layers did to its inputs, but not what is chance") {
  Layer layer;
  const auto distorted = [](Matrix inputs) {
    for (float& value : std::span(inputs[0], inputs[inputs.rows()])) value *= 0.9F;
    return inputs;
  };
  const Matrix exact = layer.patches(2000), inputs = distorted(exact), unseen = layer.patches(500);
  RoundingProblem problem = layer.problem(inputs, 0.04F, 127);
  problem.longest_stretch = GENERATE(151, 52);
  const Rounded blind = gptq(layer.context, problem);
  add_product(layer.context, layer.weights.view(), exact.view(), 0.1F, problem.residuals);
  const Rounded fitted = gptq(layer.context, problem);
  CHECK(layer.error(fitted.integers, fitted.step, distorted(unseen), unseen) <
        layer.error(blind.integers, blind.step, distorted(unseen), unseen) / 20);

  // Plain least squares would learn length / patches of this noise, which is 7.5%.
  problem.residuals = Matrix(layer.channels, inputs.columns());
  problem.residuals.add(random_matrix(layer.random, layer.channels, inputs.columns()).view(), 10);
  const Rounded unmoved = gptq(layer.context, problem);
  CHECK(layer.error(unmoved.integers, unmoved.step, unseen, unseen) <
        0.015 * 100 * static_cast<double>(layer.channels));
}

TEST_CASE("fitted weights obey the pair rule and their limits, on any number of threads") {
  Layer layer;
  const Matrix inputs = layer.patches(400);
  RoundingProblem problem = layer.problem(inputs, 0.012F, 127);  // so fine that many weights clip
  problem.grid.paired = true;
  problem.longest_stretch = GENERATE(151, 52);
  problem.thorough = problem.free_steps = GENERATE(false, true);
  kernels::Context threads(layer.context.isa(), 3);
  const Rounded one = gptq(layer.context, problem), three = gptq(threads, problem);
  CHECK(std::equal(one.integers[0], one.integers[layer.channels], three.integers[0]));
  int at_limit = 0;
  for (std::int64_t channel = 0; channel < layer.channels; ++channel) {
    for (const float* pair = one.integers[channel]; pair + 1 < one.integers[channel + 1]; pair += 2) {
      REQUIRE((obeys_pair_rule(pair[0], pair[1]) && std::abs(pair[0]) <= 127 && std::abs(pair[1]) <= 127));
      at_limit += std::abs(pair[0] + pair[1]) == kLargestPairSum ? 1 : 0;
    }
  }
  CHECK(at_limit > 10);
}

}  // namespace qfuse::calibrate
