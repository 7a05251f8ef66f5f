#include "calibrate/activations.h"

#include <numeric>

#include "calibrate/ranges.h"
#include "core/element_type.h"
#include "qdq/relevance.h"

namespace qfuse::calibrate {
namespace {

/// Sixteen bits, and floats, can spare one for values greater than any that were seen. Of eight, about half a bit goes
/// where such values are likely.
constexpr float kWideHeadroom = 2, kSparseHeadroom = 1.5;

Range range_of_constant(const Tensor& constant) {
  if (constant.size() == 0) return {};
  const auto [min, max] = std::ranges::minmax(constant.values<float>());
  return {min, max};
}

Range relevant_range(const ir::Value& value, const Observations& observations) {
  const auto addend = qdq::addend_of(value);
  const auto other = addend ? observations.statistics.find(addend->first->name()) : observations.statistics.end();
  if (!addend || other == observations.statistics.end()) return qdq::relevant_range(value);
  return {addend->second.min - other->second.bounds().max, addend->second.max - other->second.bounds().min};
}

Stakes stakes_of(const ir::Value& value, const Observations& observations) {
  const Statistics& statistics = observations.statistics.at(value.name());
  const Sensitivity* sensitivity = observations.sensitivity_of(value);
  // A gradient holds for small errors only. A transformer's greatest values have almost none, and yet must not be cut.
  const double least_weight = qdq::is_score_logit(value) ? 0 : 0.05;
  return {sensitivity ? sensitivity->weighted_bins(statistics, least_weight) : relative_bins(statistics),
          relevant_range(value, observations)};
}

Range automatic_range(const ir::Value& value, bool near_output, const Observations& observations, Scheme scheme) {
  Stakes stakes = stakes_of(value, observations);
  // The rare high values are what a detector is for. Only gradients can show that the low ones do not matter.
  stakes.keep_top = near_output;
  stakes.keep_bottom = near_output && !observations.sensitivity_of(value);
  Range range = least_damage_range(observations.statistics.at(value.name()), scheme, stakes);
  // The samples may hold nothing of what it looks for. A score of 0.95 must still be possible.
  if (qdq::is_score_logit(value)) range.max = std::max(range.max, 3.0F);
  return range;
}

/// With room for values greater than any that were seen.
Range roomy_range(const ir::Value& value, const Statistics& statistics, float headroom) {
  Range limits = qdq::relevant_range(value);
  if (const auto bounds = value.producer() ? ir::clamp_bounds(*value.producer()) : std::nullopt)
    limits = {std::max(limits.min, bounds->min), std::min(limits.max, bounds->max)};
  const Range seen = statistics.bounds();
  constexpr float kLargest = std::numeric_limits<float>::max();
  return {std::max({seen.min * headroom, limits.min, -kLargest}),
          std::min({seen.max * headroom, limits.max, kLargest})};
}

/// For a constant whose values are all zero or of one magnitude: a step that divides it by a power of two.
std::optional<QuantParams> exact_params(const Tensor& constant, ElementType type) {
  const Range range = range_of_constant(constant);
  const float magnitude = std::max(-range.min, range.max);
  const IntegerRange limits = limits_of(type);
  const std::int32_t quarter = (limits.max - limits.min + 1) / 4;
  const float scale = magnitude / static_cast<float>(quarter);
  const auto fits = [&](float value) { return value == 0 || std::abs(value) == magnitude; };
  if (scale < kSmallestScale || !std::ranges::all_of(constant.values<float>(), fits)) return std::nullopt;
  return QuantParams{type, {scale}, {limits.min + 2 * quarter}};
}

Range adjusted(Range range, const qdq::ParamGroup& group, ElementType type, float averaged_scale) {
  const auto span = [](Range of) { return std::max(of.max, 0.0F) - std::min(of.min, 0.0F); };
  // Two bits are as much as a fused op is worth. A Softmax over thousands of values would lose all eight.
  if (group.preferred_range && is_8_bit(type) && span(range) >= span(*group.preferred_range) / 4)
    return *group.preferred_range;
  // ONNX Runtime refuses to run a global average whose output's step is far finer than its input's.
  if (span(range) < averaged_scale) range.max = std::min(range.min, 0.0F) + averaged_scale;
  return range;
}

}  // namespace

const Sensitivity* Observations::sensitivity_of(const ir::Value& value) const {
  const auto found = sensitivities.find(value.name());
  return found == sensitivities.end() || found->second.empty() ? nullptr : &found->second;
}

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
  const auto calibrated_range = [&](const ir::Value& value, Scheme scheme) {
    const Statistics& statistics = observations.statistics.at(value.name());
    if (options.select_range) return options.select_range(statistics, scheme);
    if (!is_8_bit(scheme.type)) return roomy_range(value, statistics, kWideHeadroom);
    const Range range = automatic_range(value, near_outputs.contains(&value), observations, scheme);
    if (!options.expects_more || !value.producer()) return range;
    const Range roomy = roomy_range(value, statistics, kSparseHeadroom);
    return Range{std::min(range.min, roomy.min), std::max(range.max, roomy.max)};
  };
  const auto params_of = [&](const qdq::ParamGroup& group) {
    if (group.existing || group.required) return group.existing.value_or(group.required.value_or(QuantParams{}));
    const ir::Value& value = *group.measured;
    Scheme scheme{group.type.value_or(options.scheme.type), options.scheme.symmetric};
    Range range;
    if (const auto given = options.given.find(value.name()); given != options.given.end()) {
      range = given->second;
    } else if (group.needs_calibration()) {
      if (group.centred) {
        const bool is_signed = observations.statistics.at(value.name()).bounds().min < 0;
        scheme = {is_signed ? ElementType::int8 : ElementType::uint8, is_signed};
      }
      const float averaged_scale = group.averaged ? plan.at(placement.groups[*group.averaged].key()).scale() : 0;
      range = adjusted(calibrated_range(value, scheme), group, scheme.type, averaged_scale);
      range.max = std::max(range.max, std::min(range.min, 0.0F) + options.least_span);
    } else if (group.fixed_range) {
      range = *group.fixed_range;
      if (!is_8_bit(scheme.type)) range.max = std::ceil(range.max);  // it ends an 8-bit step short
    } else {
      if (auto exact = group.exact ? exact_params(*value.constant(), scheme.type) : std::nullopt) return *exact;
      range = range_of_constant(*value.constant());
      scheme.symmetric |= group.centred;
    }
    return activation_params(range, scheme, options.reduce_range);
  };
  for (const qdq::ParamGroup& group : placement.groups) plan[group.key()] = params_of(group);
  return plan;
}

double damage_of(const qdq::ParamGroup& group, const QuantParams& params, const Observations& observations) {
  if (group.existing) return 0;
  const auto statistics = observations.statistics.find(group.measured->name());
  if (statistics == observations.statistics.end()) {  // its range is fixed
    const Sensitivity* sensitivity = observations.sensitivity_of(*group.measured);
    const std::vector<double> weights = sensitivity ? sensitivity->channels() : std::vector<double>{};
    return std::reduce(weights.begin(), weights.end()) * params.scale() * params.scale() / 12;
  }
  return damage_of(statistics->second, params, stakes_of(*group.measured, observations));
}

}  // namespace qfuse::calibrate
