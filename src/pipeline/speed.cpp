#include "pipeline/speed.h"

#include "kernels/isa.h"
#include "pipeline/guard/regions.h"
#include "pipeline/left_in_float.h"

namespace qfuse::pipeline {
namespace {

double time_as_given(const targets::Timing& timing, const FloatModel& source) {
  double time = timing.run;
  for (const auto& [node, each] : timing.nodes)
    time += source.equalizers.contains(node->display_name()) ? 0 : each.given;
  return time;
}

/// Adds `weight` times the one to the other.
void add_timing(targets::Timing& sum, const targets::Timing& timing, double weight) {
  sum.run += weight * timing.run;
  sum.nodes.resize(timing.nodes.size());
  for (std::size_t i = 0; i < timing.nodes.size(); ++i) {
    const auto& [node, time] = timing.nodes[i];
    const targets::NodeTime old = sum.nodes[i].second;
    sum.nodes[i] = {node,
                    {old.floats + weight * time.floats, old.integers + weight * time.integers,
                     old.dynamic + weight * time.dynamic, old.given + weight * time.given}};
  }
  sum.crossings.resize(timing.crossings.size());
  for (std::size_t i = 0; i < timing.crossings.size(); ++i) {
    const auto& [value, time] = timing.crossings[i];
    const targets::CrossingTime old = sum.crossings[i].second;
    sum.crossings[i] = {value, {old.to_integers + weight * time.to_integers, old.to_floats + weight * time.to_floats}};
  }
}

/// Integers cost accuracy, and a prediction may be off, so they must promise a clear gain.
targets::Timing with_doubt(targets::Timing timing) {
  for (auto& [node, time] : timing.nodes) {
    time.integers *= policy::kDoubtOfIntegers;
    time.dynamic *= policy::kDoubtOfIntegers;
  }
  for (auto& [value, time] : timing.crossings)
    time = {time.to_integers * policy::kDoubtOfIntegers, time.to_floats * policy::kDoubtOfIntegers};
  return timing;
}

}  // namespace

SpeedModel::SpeedModel(const FloatModel& source, const Settings& settings, const Survey& survey)
    : source_(source), settings_(settings) {
  const bool is_for_size = settings.mode == Mode::weights || settings.has_narrow_weights();
  if (settings.runtime().timing && !is_for_size && is_8_bit(settings.activation_type())) extents_ = survey.extents();
}

void SpeedModel::add_values(const std::map<std::string, std::string>& origins) {
  for (const auto& [name, origin] : origins) {
    if (const auto found = extents_.find(origin); found != extents_.end())
      extents_[name] = targets::Extent(found->second);
  }
}

targets::Timing SpeedModel::timing_on(std::string_view isa) const {
  const auto was_written_out = [&](const ir::Node& node) {
    const auto source_op = source_.source_ops.find(node.display_name());
    return node.is("HardSigmoid") && source_op != source_.source_ops.end() && source_op->second != node.op();
  };
  return settings_.runtime().timing({source_.model.graph(), extents_, was_written_out}, isa);
}

std::optional<targets::Timing> SpeedModel::timing() const {
  if (!settings_.chooses_by_time() || settings_.min_integer > 0) return std::nullopt;
  targets::Timing mean;
  const std::span<const std::string_view> isas = settings_.runtime().timed_isas;
  double unit = 0;  // each kind counts by its share of its own time
  for (const std::string_view isa : isas) {
    const targets::Timing timing = timing_on(isa);
    const double time = time_as_given(timing, source_);
    if (unit == 0) unit = time / static_cast<double>(isas.size());
    add_timing(mean, timing, unit / time);
  }
  if (time_as_given(mean, source_) < policy::kLeastTimedNanoseconds) return std::nullopt;
  return with_doubt(std::move(mean));
}

bool SpeedModel::relax_slower_regions(qdq::Choices& choices) const {
  const std::optional<targets::Timing> mean = timing();
  if (!mean) return false;
  bool relaxed = false;
  qdq::Placement placement = settings_.place(source_.model.graph(), choices);
  // Takes the regions if they add less than that share to the time.
  const auto take = [&](const TimedPlacement& timed, const std::vector<Region>& regions, double most) {
    if (regions.empty() || time_added_by(regions) >= most * timed.time()) return;
    for (const Region& region : regions) {
      for (const ir::Node* node : region.nodes) {
        qdq::NodeChoice& choice = choices[node->display_name()];
        choice.treatment = Treatment::relaxed;
        choice.reason = kFasterReason;
      }
    }
    placement = settings_.place(source_.model.graph(), choices);
    relaxed = true;
  };
  const TimedPlacement on_average{placement, choices, *mean};
  take(on_average, on_average.slower_regions(), -policy::kLeastSavedShare);
  for (const std::string_view isa : settings_.runtime().timed_isas) {
    const targets::Timing timing = with_doubt(timing_on(isa));
    const TimedPlacement timed{placement, choices, timing};
    if (timed.time() > time_as_given(timing, source_)) take(timed, timed.slower_regions(), 0);
  }
  take(on_average, on_average.all_regions(), policy::kLeastSavedShare);
  return relaxed;
}

std::optional<double> SpeedModel::speedup(const qdq::Choices& choices) const {
  if (extents_.empty()) return std::nullopt;
  const targets::Timing timing = timing_on(kernels::find_isa(settings_.run.isa).name);
  const qdq::Placement placement = settings_.place(source_.model.graph(), choices);
  return time_as_given(timing, source_) / TimedPlacement{placement, choices, timing}.time();
}

}  // namespace qfuse::pipeline
