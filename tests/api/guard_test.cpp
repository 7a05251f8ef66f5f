#include "api/job/guard.h"

#include "api/job/ladder.h"
#include "api/job/sample_store.h"
#include "core/convert.h"
#include "support/catch.h"

namespace qfuse::job {

TEST_CASE("steps come in the order of their gain for their price, and within the budget") {
  const Ladder node{{{}, {.effort = 1, .off_integers = 1}}};
  // A chain of four nodes. Each harm lies between two neighbours, and needs both.
  const std::vector<Harm> harms{{1, {{0, 1}, {1, 1}}}, {10, {{1, 1}, {2, 1}}}, {3, {{2, 1}, {3, 1}}}};
  const auto gains = [&](double budget) {
    std::vector<double> result;
    for (const Step& step : order_steps({node, node, node, node}, harms, {INFINITY, budget}))
      result.push_back(step.gain);
    return result;
  };
  CHECK(gains(4) == std::vector<double>{10, 3, 1});
  CHECK(gains(3) == std::vector<double>{10, 3});
  CHECK(gains(1).empty());
}

TEST_CASE("the search finds a short list that holds with the spare, although the estimates are off") {
  Remedies remedies{.damage = 1};
  for (double left = 1; remedies.steps.size() < 40; left *= 0.9) remedies.steps.push_back({.gain = left * 0.1});
  const double db_per_step = GENERATE(0.3, 0.46, 1.0);
  int trials = 0;
  const std::size_t count = search_remedies(remedies, -6, 5, [&](std::size_t steps) {
    ++trials;
    return -6 + db_per_step * static_cast<double>(steps);
  });
  const double margin = -6 + db_per_step * static_cast<double>(count);
  CHECK((margin >= 2 && margin < 3.5 && trials <= 5));
  CHECK(search_remedies(remedies, -6, 5, [](std::size_t) { return -5.8; }) == 0);
}

TEST_CASE("the store keeps an even spread of a long stream, and holds some of it out") {
  calibrate::Spool spool(0);
  SampleStore store(spool, 16, true);
  for (int index = 0; index < 100; ++index) store.offer({scalar_tensor(index)}, {}, {});
  const auto numbers = [](const std::vector<calibrate::Spooled>& samples) {
    std::vector<int> result(samples.size());
    std::ranges::transform(samples, result.begin(), [](const auto& sample) { return to_scalar<int>(sample[0].get()); });
    return result;
  };
  CHECK(numbers(store.for_fitting()) == std::vector{0, 8, 24, 32, 40, 56, 64, 72, 88, 96});
  CHECK(numbers(store.held_out()) == std::vector{16, 48, 80});
}

}  // namespace qfuse::job
