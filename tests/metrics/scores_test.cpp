#include <cmath>
#include <random>

#include "core/convert.h"
#include "metrics/deviation.h"
#include "metrics/errors.h"
#include "metrics/task_scores.h"
#include "support/catch.h"

namespace qfuse::metrics {

TEST_CASE("KL divergence is the mean over rows, in nats") {
  // (1/2, 1/2) against (1/4, 3/4), and then a row that differs only by a shift.
  const Tensor reference = Tensor::of<float>({2, 2}, {0, 0, 1000, 1001});
  const Tensor logits = Tensor::of<float>({2, 2}, {0, std::log(3.0F), -1, 0});
  CHECK(std::abs(kl_divergence(reference, logits) - std::log(4.0 / 3) / 4) < 1e-7);
  CHECK(kl_divergence(vector_tensor<float>({0, -INFINITY}), vector_tensor<float>({5, -INFINITY})) == 0);
  CHECK(kl_divergence(vector_tensor<float>({0, 1}), vector_tensor<float>({0, NAN})) == INFINITY);
  CHECK_FAILS(kl_divergence(reference, vector_tensor<float>({0, 1})), InputError, "found [2]");
}

TEST_CASE("scores that are all equal do not agree with everything") {
  ScoreAccumulator scores;
  scores.add(vector_tensor<float>({0, 0, 0, 0, 0, 0, 9}), vector_tensor(std::vector<float>(7)));
  CHECK(scores.top5_agreement() == 0);
}

TEST_CASE("the interval for a change in accuracy holds the truth about 95 times in 100") {
  constexpr int kTrials = 2000;
  constexpr std::size_t kRows = 300;
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): the test must repeat
  int covered = 0;
  for (int trial = 0; trial < kTrials; ++trial) {
    std::size_t lost = 0, gained = 0;
    for (std::size_t row = 0; row < kRows; ++row) {
      const auto percentile = random() % 100;
      lost += percentile < 3 ? 1 : 0;
      gained += percentile == 3 ? 1 : 0;
    }
    const AccuracyChange change = accuracy_change(kRows, lost, gained);
    covered += change.low <= -2 && -2 <= change.high ? 1 : 0;
  }
  CHECK((covered > 0.93 * kTrials && covered < 0.975 * kTrials));
}

TEST_CASE("a deviation passes over a mask's infinities, and counts a tensor of another size as lost") {
  CHECK(sqnr_between(vector_tensor<float>({10, -INFINITY}), vector_tensor<float>({11, -INFINITY})) == 20);
  CHECK(sqnr_between(vector_tensor<float>({10, 1}), vector_tensor<float>({10, NAN})) == -INFINITY);
  CHECK(sqnr_between(vector_tensor<float>({10, 1}), vector_tensor<float>({10})) == 0);
}

}  // namespace qfuse::metrics
