#include "pipeline/activation_options.h"

#include "calibrate/ranges.h"
#include "pipeline/node_rules.h"

namespace qfuse::pipeline {
namespace {

std::function<Range(const calibrate::Statistics&, Scheme)> range_selector(const Settings& settings) {
  using calibrate::Statistics;
  switch (settings.method) {
    case Method::minmax: return [](const Statistics& each, Scheme) { return each.bounds(); };
    case Method::mse: return calibrate::least_error_range;
    case Method::entropy: return calibrate::entropy_range;
    case Method::percentile:
      return [share = settings.percentile](const Statistics& each, Scheme) { return percentile_range(each, share); };
    case Method::automatic: break;
  }
  return {};
}

}  // namespace

calibrate::ActivationOptions activation_options(const ir::Model& model, const qdq::Placement& placement,
                                                const Settings& settings, std::vector<std::string>& warnings) {
  // A fused op has one type on both sides, so the quantizers that the model has already decide.
  const auto kept =
      std::ranges::find_if(placement.groups, [](const qdq::ParamGroup& group) { return group.existing.has_value(); });
  const Scheme scheme{
      kept != placement.groups.end() && kept->existing ? kept->existing->type : settings.activation_type(),
      settings.symmetric};
  if (scheme.type != settings.activation_type()) {
    if (!settings.runtime().takes_activations(scheme.type))
      fail_input("it has {} activations already, which {} does not take", scheme.type, settings.runtime().title);
    if (scheme.type == ElementType::int8 && (settings.reduce_range || settings.weights == ElementType::uint8))
      fail_input("it has int8 activations already, which suit neither uint8 weights nor a reduced range");
    warnings.push_back(text("Activations are {}, like those that the model had quantized already.", scheme.type));
  }
  return {scheme, settings.reduce_range, range_selector(settings), given_ranges(model, placement, settings, warnings),
          settings.runtime().least_span};
}

}  // namespace qfuse::pipeline
