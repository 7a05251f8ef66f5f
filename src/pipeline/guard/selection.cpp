#include "pipeline/guard/selection.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <optional>
#include <set>

namespace qfuse::pipeline {
namespace {

void add(Cost& sum, const Cost& cost, double sign) {
  sum = {sum.overhead + sign * cost.overhead, sum.off_integers + sign * cost.off_integers,
         sum.bytes + sign * cost.bytes};
}

bool affords(const Cost& budget, const Cost& cost) {
  return cost.overhead <= budget.overhead && cost.off_integers <= budget.off_integers && cost.bytes <= budget.bytes;
}

/// Keeps, for each source, the upgrade that would remove it, in the order of gain for overhead.
class GreedySelection {
 public:
  GreedySelection(const std::vector<Knob>& knobs, const std::vector<ErrorSource>& sources)
      : knobs_(knobs), sources_(sources), levels_(knobs.size()), needs_(knobs.size()), states_(sources.size()) {
    for (std::size_t source = 0; source < sources.size(); ++source) {
      for (const Setting& setting : sources[source].removed_by) {
        needs_[setting.knob].push_back({source, setting.level});
        states_[source].settings_left += setting.level > 0 ? 1 : 0;
      }
    }
    for (std::size_t source = 0; source < sources.size(); ++source) refresh(source);
  }

  /// The budget must never grow from one call to the next.
  std::optional<Upgrade> take_best(const Cost& budget) {
    while (!queue_.empty()) {
      const std::size_t source = queue_.begin()->second;
      queue_.erase(queue_.begin());
      if (states_[source].missed_changes > 0) {
        refresh(source);
      } else if (Upgrade step = states_[source].step; affords(budget, step.cost)) {
        raise(step.settings);
        return step;
      }
    }
    return std::nullopt;
  }

 private:
  struct Need {
    std::size_t source;
    std::size_t level;
  };

  struct State {
    Upgrade step{};
    std::size_t settings_left = 0;
    std::size_t first_left = 0;      // the settings that it needs before this one are reached
    std::size_t missed_changes = 0;  // since `step` was worked out
  };

  using Place = std::pair<double, std::size_t>;
  Place place_of(std::size_t source) const {
    const Upgrade& step = states_[source].step;
    return {step.cost.overhead > 0 ? -step.gain / step.cost.overhead : -INFINITY, source};
  }

  bool is_reached(const Setting& setting) const { return levels_[setting.knob] >= setting.level; }

  /// By source: how many more of the settings that it needs would be reached.
  std::map<std::size_t, std::size_t> progress_from(const std::vector<Setting>& settings) const {
    std::map<std::size_t, std::size_t> counts;
    for (const Setting& setting : settings) {
      for (const Need& need : needs_[setting.knob])
        counts[need.source] += need.level > levels_[setting.knob] && need.level <= setting.level ? 1 : 0;
    }
    return counts;
  }

  void refresh(std::size_t source) {
    queue_.erase(place_of(source));
    Upgrade& step = states_[source].step = {};
    states_[source].missed_changes = 0;
    for (const Setting& setting : sources_[source].removed_by) {
      if (is_reached(setting)) continue;
      step.settings.push_back(setting);
      add(step.cost, knobs_[setting.knob].costs[setting.level], 1);
      add(step.cost, knobs_[setting.knob].costs[levels_[setting.knob]], -1);
    }
    for (const auto& [other, count] : progress_from(step.settings)) {
      if (count > 0 && count == states_[other].settings_left) step.gain += sources_[other].damage;
    }
    if (step.gain > 0) queue_.insert(place_of(source));
  }

  void raise(const std::vector<Setting>& settings) {
    const std::map<std::size_t, std::size_t> progress = progress_from(settings);
    for (const Setting& setting : settings) levels_[setting.knob] = setting.level;
    std::set<std::size_t> changed;
    for (const auto& [source, count] : progress) {
      changed.insert(source);
      State& state = states_[source];
      state.settings_left -= count;
      if (state.settings_left == 0) continue;
      // Another source's step may now remove this one too. It then has every setting that is left, and so the first.
      const std::vector<Setting>& removed_by = sources_[source].removed_by;
      while (is_reached(removed_by[state.first_left])) ++state.first_left;
      for (const Need& need : needs_[removed_by[state.first_left].knob]) changed.insert(need.source);
    }
    // A tensor may have thousands of readers. Working out its step anew for each of them would take quadratic time.
    constexpr std::size_t kSettingsPerChange = 256;
    for (const std::size_t source : changed) {
      if (++states_[source].missed_changes * kSettingsPerChange >= sources_[source].removed_by.size()) refresh(source);
    }
  }

  const std::vector<Knob>& knobs_;
  const std::vector<ErrorSource>& sources_;
  std::vector<std::size_t> levels_;
  std::vector<std::vector<Need>> needs_;  // by knob
  std::vector<State> states_;             // by source
  std::set<Place> queue_;
};

}  // namespace

std::vector<Upgrade> order_upgrades(const std::vector<Knob>& knobs, const std::vector<ErrorSource>& sources,
                                    Cost budget) {
  GreedySelection climber(knobs, sources);
  std::vector<Upgrade> steps;
  while (const std::optional<Upgrade> step = climber.take_best(budget)) {
    add(budget, step->cost, -1);
    steps.push_back(*step);
  }
  return steps;
}

std::vector<Upgrade> merge_upgrades(std::vector<Upgrade> first, std::vector<Upgrade> second) {
  std::vector<Upgrade> steps;
  std::map<std::size_t, std::size_t> levels, raisers;  // by knob: where it is, and the step that took it there
  for (auto left = first.begin(), right = second.begin(); left != first.end() || right != second.end();) {
    const bool takes_left = right == second.end() || (left != first.end() && left->gain * right->cost.overhead >
                                                                                 right->gain * left->cost.overhead);
    Upgrade& step = takes_left ? *left++ : *right++;
    std::size_t latest = 0;
    std::erase_if(step.settings, [&](const Setting& setting) {
      latest = std::max(latest, raisers[setting.knob]);
      return levels[setting.knob] >= setting.level;
    });
    for (const auto [knob, level] : step.settings) {
      levels[knob] = level;
      raisers[knob] = steps.size();
    }
    if (!step.settings.empty()) {
      steps.push_back(std::move(step));
    } else if (!steps.empty()) {
      steps[latest].gain += step.gain;
    }
  }
  return steps;
}

}  // namespace qfuse::pipeline
