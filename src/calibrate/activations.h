// From what calibration saw to the parameters of each activation's quantizer.
#pragma once

#include <functional>

#include "calibrate/sensitivity.h"
#include "qdq/plan.h"

namespace qfuse::calibrate {

/// By the name of a value.
struct Observations {
  std::map<std::string, Statistics> statistics;
  std::map<std::string, Sensitivity> sensitivities;

  /// Null if no gradient reached the value.
  const Sensitivity* sensitivity_of(const ir::Value& value) const;
};

inline constexpr std::uint8_t kReducedLimit = 127;

struct ActivationOptions {
  Scheme scheme;
  bool reduce_range = false;  // uint8 activations use 0..127
  /// Empty for the automatic method, which weighs each error by its effect.
  std::function<Range(const Statistics&, Scheme)> select_range;
  std::map<std::string, Range> given;  // by the user
  float least_span = 0;
  /// The samples hold little of what the model looks for, so their greatest values are no guide to other data's.
  bool expects_more = false;
};

QuantParams activation_params(Range range, Scheme scheme, bool reduce_range);

/// Has an entry for each of the placement's groups.
qdq::ActivationPlan plan_activations(const ir::Graph& graph, const qdq::Placement& placement,
                                     const Observations& observations, const ActivationOptions& options);

/// The estimated damage of a group's quantizer; see sensitivity.h.
double damage_of(const qdq::ParamGroup& group, const QuantParams& params, const Observations& observations);

}  // namespace qfuse::calibrate
