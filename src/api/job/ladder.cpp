#include "api/job/ladder.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <optional>
#include <set>

namespace qfuse::job {
namespace {

void add(Price& sum, const Price& price, double sign) {
  sum = {sum.effort + sign * price.effort, sum.off_integers + sign * price.off_integers,
         sum.float_weights + sign * price.float_weights, sum.bytes + sign * price.bytes};
}

bool affords(const Price& budget, const Price& price) {
  return price.effort <= budget.effort && price.off_integers <= budget.off_integers &&
         price.float_weights <= budget.float_weights && price.bytes <= budget.bytes;
}

/// Keeps, for each harm, the step that would cure it, in the order of gain for effort.
class Climber {
 public:
  Climber(const std::vector<Ladder>& ladders, const std::vector<Harm>& harms)
      : ladders_(ladders), harms_(harms), levels_(ladders.size()), needs_(ladders.size()), states_(harms.size()) {
    for (std::size_t harm = 0; harm < harms.size(); ++harm) {
      for (const Rung& rung : harms[harm].cure) {
        needs_[rung.ladder].push_back({harm, rung.level});
        states_[harm].rungs_left += rung.level > 0 ? 1 : 0;
      }
    }
    for (std::size_t harm = 0; harm < harms.size(); ++harm) refresh(harm);
  }

  /// The budget must never grow from one call to the next.
  std::optional<Step> take_best(const Price& budget) {
    while (!queue_.empty()) {
      const std::size_t harm = queue_.begin()->second;
      queue_.erase(queue_.begin());
      if (states_[harm].missed_changes > 0) {
        refresh(harm);
      } else if (Step step = states_[harm].step; affords(budget, step.price)) {
        climb(step.rungs);
        return step;
      }
    }
    return std::nullopt;
  }

 private:
  struct Need {
    std::size_t harm;
    std::size_t level;
  };

  struct State {
    Step step{};
    std::size_t rungs_left = 0;
    std::size_t first_left = 0;      // the rungs of its cure before this one are reached
    std::size_t missed_changes = 0;  // since `step` was worked out
  };

  using Place = std::pair<double, std::size_t>;
  Place place_of(std::size_t harm) const {
    const Step& step = states_[harm].step;
    return {step.price.effort > 0 ? -step.gain / step.price.effort : -INFINITY, harm};
  }

  bool is_reached(const Rung& rung) const { return levels_[rung.ladder] >= rung.level; }

  /// By harm: how many more of the rungs that it needs would be reached.
  std::map<std::size_t, std::size_t> progress_from(const std::vector<Rung>& rungs) const {
    std::map<std::size_t, std::size_t> counts;
    for (const Rung& rung : rungs) {
      for (const Need& need : needs_[rung.ladder])
        counts[need.harm] += need.level > levels_[rung.ladder] && need.level <= rung.level ? 1 : 0;
    }
    return counts;
  }

  void refresh(std::size_t harm) {
    queue_.erase(place_of(harm));
    Step& step = states_[harm].step = {};
    states_[harm].missed_changes = 0;
    for (const Rung& rung : harms_[harm].cure) {
      if (is_reached(rung)) continue;
      step.rungs.push_back(rung);
      add(step.price, ladders_[rung.ladder].prices[rung.level], 1);
      add(step.price, ladders_[rung.ladder].prices[levels_[rung.ladder]], -1);
    }
    for (const auto& [other, count] : progress_from(step.rungs)) {
      if (count > 0 && count == states_[other].rungs_left) step.gain += harms_[other].damage;
    }
    if (step.gain > 0) queue_.insert(place_of(harm));
  }

  void climb(const std::vector<Rung>& rungs) {
    const std::map<std::size_t, std::size_t> progress = progress_from(rungs);
    for (const Rung& rung : rungs) levels_[rung.ladder] = rung.level;
    std::set<std::size_t> changed;
    for (const auto& [harm, count] : progress) {
      changed.insert(harm);
      State& state = states_[harm];
      state.rungs_left -= count;
      if (state.rungs_left == 0) continue;
      // Another harm's step may now cure this one too. It then has every rung that is left, and so the first.
      const std::vector<Rung>& cure = harms_[harm].cure;
      while (is_reached(cure[state.first_left])) ++state.first_left;
      for (const Need& need : needs_[cure[state.first_left].ladder]) changed.insert(need.harm);
    }
    // A tensor may have thousands of readers. Working out its step anew for each of them would take quadratic time.
    constexpr std::size_t kRungsPerChange = 256;
    for (const std::size_t harm : changed) {
      if (++states_[harm].missed_changes * kRungsPerChange >= harms_[harm].cure.size()) refresh(harm);
    }
  }

  const std::vector<Ladder>& ladders_;
  const std::vector<Harm>& harms_;
  std::vector<std::size_t> levels_;
  std::vector<std::vector<Need>> needs_;  // by ladder
  std::vector<State> states_;             // by harm
  std::set<Place> queue_;
};

}  // namespace

std::vector<Step> order_steps(const std::vector<Ladder>& ladders, const std::vector<Harm>& harms, Price budget) {
  Climber climber(ladders, harms);
  std::vector<Step> steps;
  while (const std::optional<Step> step = climber.take_best(budget)) {
    add(budget, step->price, -1);
    steps.push_back(*step);
  }
  return steps;
}

}  // namespace qfuse::job
