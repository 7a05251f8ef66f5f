#include "calibrate/activations.h"

#include <numeric>

#include "calibrate/ranges.h"
#include "qdq/relevance.h"

namespace qfuse::calibrate {
namespace {

Range range_of_constant(const Tensor& constant) {
  if (constant.size() == 0) return {};
  const auto [min, max] = std::ranges::minmax(constant.values<float>());
  return {min, max};
}

const Sensitivity* sensitivity_of(const ir::Value& value, const Observations& observations) {
  const auto found = observations.sensitivities.find(value.name());
  return found == observations.sensitivities.end() || found->second.empty() ? nullptr : &found->second;
}

Range relevant_range(const ir::Value& value, const Observations& observations) {
  const auto addend = qdq::addend_of(value);
  const auto other = addend ? observations.statistics.find(addend->first->name()) : observations.statistics.end();
  if (!addend || other == observations.statistics.end()) return qdq::relevant_range(value);
  return {addend->second.min - other->second.bounds().max, addend->second.max - other->second.bounds().min};
}

Stakes stakes_of(const ir::Value& value, const Observations& observations) {
  const Statistics& statistics = observations.statistics.at(value.name());
  const Sensitivity* sensitivity = sensitivity_of(value, observations);
  // A gradient holds for small errors only. A transformer's greatest values have almost none, and yet must not be cut.
  const double least_weight = qdq::is_score_logit(value) ? 0 : 0.05;
  return {sensitivity ? sensitivity->weighted_bins(statistics, least_weight) : relative_bins(statistics),
          relevant_range(value, observations)};
}

Range automatic_range(const ir::Value& value, bool near_output, const Observations& observations, Scheme scheme) {
  Stakes stakes = stakes_of(value, observations);
  // The rare high values are what a detector is for. Only gradients can show that the low ones do not matter.
  stakes.keep_top = near_output;
  stakes.keep_bottom = near_output && !sensitivity_of(value, observations);
  Range range = least_damage_range(observations.statistics.at(value.name()), scheme, stakes);
  // The samples may hold nothing of what it looks for. A score of 0.95 must still be possible.
  if (qdq::is_score_logit(value)) range.max = std::max(range.max, 3.0F);
  return range;
}

Range adjusted(Range range, const qdq::ParamGroup& group, float averaged_scale) {
  const auto span = [](Range of) { return std::max(of.max, 0.0F) - std::min(of.min, 0.0F); };
  // Two bits are as much as a fused op is worth. A Softmax over thousands of values would lose all eight.
  if (group.preferred_range && span(range) >= span(*group.preferred_range) / 4) return *group.preferred_range;
  // ONNX Runtime refuses to run a global average whose output's step is far finer than its input's.
  if (span(range) < averaged_scale) range.max = std::min(range.min, 0.0F) + averaged_scale;
  return range;
}

}  // namespace

QuantParams activation_params(Range range, Scheme scheme, bool reduce_range) {
  if (reduce_range) {
    // Stretched at the top, so that the range itself ends at the limit.
    range.min = std::min(range.min, 0.0F);
    range.max = range.min + (std::max(range.max, 0.0F) - range.min) * (255.0F / kReducedLimit);
  }
  return params_for_range(range, scheme);
}

qdq::ActivationPlan plan_activations(const ir::Graph& graph, const qdq::Placement& placement,
                                     const Observations& observations, const ActivationOptions& options) {
  const auto near_outputs = qdq::values_near_outputs(graph);
  qdq::ActivationPlan plan;
  for (const qdq::ParamGroup& group : placement.groups) {
    const ir::Value& value = *group.measured;
    QuantParams& params = plan[value.name()];
    if (group.existing) {
      params = *group.existing;
    } else if (const auto given = options.given.find(value.name()); given != options.given.end()) {
      params = given->second;
    } else if (group.needs_calibration()) {
      const Range range = options.select_range
                              ? options.select_range(observations.statistics.at(value.name()))
                              : automatic_range(value, near_outputs.contains(&value), observations, options.scheme);
      const float averaged_scale =
          group.averaged ? plan.at(placement.groups[*group.averaged].measured->name()).scale() : 0;
      params = activation_params(adjusted(range, group, averaged_scale), options.scheme, options.reduce_range);
    } else {
      params = activation_params(group.fixed_range ? *group.fixed_range : range_of_constant(*value.constant()),
                                 options.scheme, options.reduce_range);
    }
  }
  return plan;
}

double damage_of(const qdq::ParamGroup& group, const QuantParams& params, const Observations& observations) {
  if (group.existing) return 0;
  const auto statistics = observations.statistics.find(group.measured->name());
  if (statistics == observations.statistics.end()) {  // its range is fixed
    const Sensitivity* sensitivity = sensitivity_of(*group.measured, observations);
    const std::vector<double> weights = sensitivity ? sensitivity->channels() : std::vector<double>{};
    return std::reduce(weights.begin(), weights.end()) * params.scale() * params.scale() / 12;
  }
  return damage_of(statistics->second, params, stakes_of(*group.measured, observations));
}

}  // namespace qfuse::calibrate
