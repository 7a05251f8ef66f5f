#include "calibrate/fit/moments.h"

#include <cmath>

#include "support/catch.h"
#include "support/random.h"

namespace qfuse::calibrate {

TEST_CASE("moments are the sums over all tokens, and the same on every instruction set") {
  constexpr std::int64_t kTokens = 2501, kInputs = 141, kOutputs = 7;
  testing::Random random(1);
  std::vector<float> inputs = random.normal(kTokens * kInputs);
  for (std::int64_t token = 0; token < kTokens; ++token)
    inputs[token * kInputs + 130] = inputs[token * kInputs + 2] / 1000;
  const std::vector<float> targets = random.normal(kTokens * kOutputs);
  const Matrix no_weights(kOutputs, kInputs);
  std::optional<Matrix> first;
  for (const kernels::Isa& isa : kernels::supported_isas()) {
    const kernels::Context context(isa, 2);
    Moments moments(context, kInputs, no_weights.view());
    moments.add(inputs, targets, 0);
    moments.finish();
    REQUIRE(moments.tokens == kTokens);
    const MatrixView x{inputs.data(), kTokens, kInputs}, y{targets.data(), kTokens, kOutputs};
    const Matrix gram = multiply(context, x.transposed(), x), correlations = multiply(context, x.transposed(), y);
    if (!first) first = moments.gram;
    for (std::int64_t i = 0; i < kInputs; ++i) {
      for (std::int64_t j = 0; j <= i; ++j) {
        REQUIRE(std::abs(moments.gram[i][j] - gram[i][j]) < 0.002 * std::sqrt(gram[i][i] * gram[j][j]));
        REQUIRE(moments.gram[i][j] == (*first)[i][j]);
      }
      // A few of the targets count as outliers.
      for (std::int64_t j = 0; j < kOutputs; ++j)
        REQUIRE(std::abs(moments.correlations[0][i][j] - correlations[i][j]) < 0.003 * std::sqrt(gram[i][i] * kTokens));
    }
  }
}

TEST_CASE("a huge token counts as a few others, and one that is not finite as none") {
  const kernels::Context context(kernels::find_isa("auto"));
  Moments moments(context, 2, std::nullopt);
  moments.add(std::vector<float>{1, 0, 1, 0, 1, 0, 0, 1e6F, NAN, 1}, {}, 0);
  moments.finish();
  CHECK(std::abs(moments.gram[0][0] - 3) < 1e-4);
  CHECK(std::abs(moments.gram[1][1] - 4) < 1e-4);
}

}  // namespace qfuse::calibrate
