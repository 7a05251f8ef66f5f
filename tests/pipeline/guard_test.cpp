#include "pipeline/guard/search.h"

#include "pipeline/guard/selection.h"
#include "support/catch.h"
#include "support/random.h"

namespace qfuse::pipeline {

TEST_CASE("steps come in the order of their gain for their cost, and within the budget") {
  const Knob node{{{}, {.overhead = 1, .off_integers = 1}}};
  // A chain of four nodes. Each source lies between two neighbours, and needs both.
  const std::vector<ErrorSource> sources{{1, {{0, 1}, {1, 1}}}, {10, {{1, 1}, {2, 1}}}, {3, {{2, 1}, {3, 1}}}};
  const auto gains = [&](double budget) {
    std::vector<double> result;
    for (const Upgrade& step : order_upgrades({node, node, node, node}, sources, {INFINITY, budget}))
      result.push_back(step.gain);
    return result;
  };
  CHECK(gains(4) == std::vector<double>{10, 3, 1});
  CHECK(gains(3) == std::vector<double>{10, 3});
  CHECK(gains(1).empty());
}

TEST_CASE("each step is the best that is left, however the sources overlap") {
  testing::Random random(GENERATE(1, 2, 3, 4, 5, 6, 7, 8));
  const auto below = [&](int limit) { return static_cast<std::size_t>(random.integer(0, limit - 1)); };
  std::vector<Knob> knobs(12);
  for (Knob& knob : knobs) knob.costs = {{}, {.overhead = random.real(1, 2)}, {.overhead = random.real(2, 5)}};
  std::vector<ErrorSource> sources(30);
  for (ErrorSource& source : sources) {
    source.damage = random.real(1, 10);
    for (std::size_t knob = below(12); knob < 12; knob += 1 + below(12))
      source.removed_by.push_back({knob, 1 + below(2)});
  }
  using Levels = std::vector<std::size_t>;
  const auto raised = [](Levels levels, const std::vector<Setting>& settings) {
    for (const Setting& setting : settings) levels[setting.knob] = std::max(levels[setting.knob], setting.level);
    return levels;
  };
  const auto damage_left = [&](const Levels& levels) {
    double damage = 0;
    for (const ErrorSource& source : sources) damage += raised(levels, source.removed_by) == levels ? 0 : source.damage;
    return damage;
  };
  const auto gain_for_overhead = [&](const Levels& from, const Levels& to) {
    double overhead = 1e-30;
    for (std::size_t i = 0; i < knobs.size(); ++i)
      overhead += knobs[i].costs[to[i]].overhead - knobs[i].costs[from[i]].overhead;
    return (damage_left(from) - damage_left(to)) / overhead;
  };
  Levels levels(knobs.size());
  for (const Upgrade& step : order_upgrades(knobs, sources, {INFINITY})) {
    double best = 0;
    for (const ErrorSource& source : sources)
      best = std::max(best, gain_for_overhead(levels, raised(levels, source.removed_by)));
    CHECK(std::abs(gain_for_overhead(levels, raised(levels, step.settings)) - best) < 1e-9);
    CHECK(std::abs(step.gain / step.cost.overhead - best) < 1e-9);
    levels = raised(levels, step.settings);
  }
  CHECK(damage_left(levels) == 0);
}

TEST_CASE("a source that needs a thousand knobs is removed with the last of them") {
  const std::vector<Knob> knobs(1000, {{{}, {.overhead = 1}}});
  std::vector<ErrorSource> sources{{0.5}};
  for (std::size_t knob = 0; knob < knobs.size(); ++knob) {
    sources[0].removed_by.push_back({knob, 1});
    sources.push_back({1.0 + static_cast<double>(knob), {{knob, 1}}});
  }
  double gain = 0, overhead = 0;
  for (const Upgrade& step : order_upgrades(knobs, sources, {INFINITY})) {
    gain += step.gain;
    overhead += step.cost.overhead;
  }
  CHECK((gain == 500500.5 && overhead == 1000));
}

TEST_CASE("the search goes on after a cliff, if that can save time") {
  const auto search = [](double overhead) {
    Remedies remedies{.damage = 1};
    for (double left = 1; remedies.steps.size() < 100; left *= 0.9)
      remedies.steps.push_back({.gain = left * 0.1, .overhead = overhead});
    int trials = 0;
    const std::size_t count = search_remedies(remedies, -1, 4, [&](std::size_t steps) {
      ++trials;
      return steps < 50 ? -1.0 : 12.0;
    });
    return std::pair(count, trials);
  };
  const auto [cheap, cheap_trials] = search(1e-4);
  const auto [costly, costly_trials] = search(0.02);
  CHECK((cheap_trials == 4 && costly_trials > 4));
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
  CHECK((margin >= policy::kSpareDb && margin < policy::kSpareDb + 1.5 && trials <= 5));
  CHECK(search_remedies(remedies, -6, 5, [](std::size_t) { return -5.8; }) == 0);
}

}  // namespace qfuse::pipeline
