#include "api/job/guard.h"

#include "api/job/ladder.h"
#include "api/job/sample_store.h"
#include "core/convert.h"
#include "support/catch.h"
#include "support/random.h"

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

TEST_CASE("each step is the best that is left, however the harms overlap") {
  testing::Random random(GENERATE(1, 2, 3, 4, 5, 6, 7, 8));
  const auto below = [&](int limit) { return static_cast<std::size_t>(random.integer(0, limit - 1)); };
  std::vector<Ladder> ladders(12);
  for (Ladder& ladder : ladders) ladder.prices = {{}, {.effort = random.real(1, 2)}, {.effort = random.real(2, 5)}};
  std::vector<Harm> harms(30);
  for (Harm& harm : harms) {
    harm.damage = random.real(1, 10);
    for (std::size_t ladder = below(12); ladder < 12; ladder += 1 + below(12))
      harm.cure.push_back({ladder, 1 + below(2)});
  }
  using Levels = std::vector<std::size_t>;
  const auto raised = [](Levels levels, const std::vector<Rung>& rungs) {
    for (const Rung& rung : rungs) levels[rung.ladder] = std::max(levels[rung.ladder], rung.level);
    return levels;
  };
  const auto damage_left = [&](const Levels& levels) {
    double damage = 0;
    for (const Harm& harm : harms) damage += raised(levels, harm.cure) == levels ? 0 : harm.damage;
    return damage;
  };
  const auto gain_for_effort = [&](const Levels& from, const Levels& to) {
    double effort = 1e-30;
    for (std::size_t i = 0; i < ladders.size(); ++i)
      effort += ladders[i].prices[to[i]].effort - ladders[i].prices[from[i]].effort;
    return (damage_left(from) - damage_left(to)) / effort;
  };
  Levels levels(ladders.size());
  for (const Step& step : order_steps(ladders, harms, {INFINITY})) {
    double best = 0;
    for (const Harm& harm : harms) best = std::max(best, gain_for_effort(levels, raised(levels, harm.cure)));
    CHECK(std::abs(gain_for_effort(levels, raised(levels, step.rungs)) - best) < 1e-9);
    CHECK(std::abs(step.gain / step.price.effort - best) < 1e-9);
    levels = raised(levels, step.rungs);
  }
  CHECK(damage_left(levels) == 0);
}

TEST_CASE("a harm that needs a thousand ladders is cured with the last of them") {
  const std::vector<Ladder> ladders(1000, {{{}, {.effort = 1}}});
  std::vector<Harm> harms{{0.5}};
  for (std::size_t ladder = 0; ladder < ladders.size(); ++ladder) {
    harms[0].cure.push_back({ladder, 1});
    harms.push_back({1.0 + static_cast<double>(ladder), {{ladder, 1}}});
  }
  double gain = 0, effort = 0;
  for (const Step& step : order_steps(ladders, harms, {INFINITY})) {
    gain += step.gain;
    effort += step.price.effort;
  }
  CHECK((gain == 500500.5 && effort == 1000));
}

TEST_CASE("the search goes on after a cliff, if that can save time") {
  const auto search = [](double effort) {
    Remedies remedies{.damage = 1};
    for (double left = 1; remedies.steps.size() < 100; left *= 0.9)
      remedies.steps.push_back({.gain = left * 0.1, .effort = effort});
    int trials = 0;
    const std::size_t count = search_remedies(remedies, -1, 4, [&](std::size_t steps) {
      ++trials;
      return steps < 50 ? -1.0 : 12.0;
    });
    return std::pair(count, trials);
  };
  const auto [cheap, cheap_trials] = search(1e-4);
  const auto [costly, costly_trials] = search(0.02);
  CHECK((cheap_trials == 4 && costly_trials == 6));
  CHECK((costly >= 50 && costly < cheap));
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
