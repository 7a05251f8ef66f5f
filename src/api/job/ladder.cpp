#include "api/job/ladder.h"

#include <algorithm>
#include <optional>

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

class Climber {
 public:
  Climber(const std::vector<Ladder>& ladders, const std::vector<Harm>& harms)
      : ladders_(ladders), harms_(harms), levels_(ladders.size()), harms_of_(ladders.size()), steps_(harms.size()) {
    for (std::size_t index = 0; index < harms.size(); ++index) {
      for (const Rung& rung : harms[index].cure) harms_of_[rung.ladder].push_back(index);
    }
    for (std::size_t index = 0; index < harms.size(); ++index) steps_[index] = step_for(harms[index]);
  }

  std::optional<Step> take_best(const Price& budget) {
    const Step* best = nullptr;
    for (const Step& step : steps_) {
      if (step.rungs.empty() || !(step.gain > 0) || !affords(budget, step.price)) continue;
      if (!best || step.gain * best->price.effort > best->gain * step.price.effort) best = &step;
    }
    if (!best) return std::nullopt;
    Step taken = *best;
    for (const Rung& rung : taken.rungs) levels_[rung.ladder] = rung.level;
    // A step's gain counts its neighbours' harms, so those two away can change.
    for (const std::size_t near : harms_on(taken.rungs)) {
      for (const std::size_t index : harms_on(harms_[near].cure)) steps_[index] = step_for(harms_[index]);
    }
    return taken;
  }

 private:
  std::vector<std::size_t> harms_on(const std::vector<Rung>& rungs) const {
    std::vector<std::size_t> indices;
    for (const Rung& rung : rungs) std::ranges::copy(harms_of_[rung.ladder], std::back_inserter(indices));
    std::ranges::sort(indices);
    indices.erase(std::unique(indices.begin(), indices.end()), indices.end());
    return indices;
  }

  bool is_cured(const Harm& harm, const std::vector<Rung>& also) const {
    return std::ranges::all_of(harm.cure, [&](const Rung& needed) {
      return levels_[needed.ladder] >= needed.level || std::ranges::any_of(also, [&](const Rung& rung) {
               return rung.ladder == needed.ladder && rung.level >= needed.level;
             });
    });
  }

  Step step_for(const Harm& harm) const {
    Step step{};
    for (const Rung& rung : harm.cure) {
      if (levels_[rung.ladder] >= rung.level) continue;
      step.rungs.push_back(rung);
      add(step.price, ladders_[rung.ladder].prices[rung.level], 1);
      add(step.price, ladders_[rung.ladder].prices[levels_[rung.ladder]], -1);
    }
    for (const std::size_t index : harms_on(step.rungs)) {
      if (!is_cured(harms_[index], {}) && is_cured(harms_[index], step.rungs)) step.gain += harms_[index].damage;
    }
    return step;
  }

  const std::vector<Ladder>& ladders_;
  const std::vector<Harm>& harms_;
  std::vector<std::size_t> levels_;
  std::vector<std::vector<std::size_t>> harms_of_;  // by ladder
  std::vector<Step> steps_;                         // by harm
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
