#include "calibrate/calibrator.h"

namespace qfuse::calibrate {
namespace {

Range range_of_constant(const Tensor& constant) {
  if (constant.size() == 0) return {};
  const auto [min, max] = std::ranges::minmax(constant.values<float>());
  return {min, max};
}

constexpr std::uint8_t kReducedLimit = 127;

QuantParams activation_params(Range range, const PlanOptions& options) {
  if (options.reduce_range) {
    // Stretched at the top, so that the range itself ends at the limit.
    range.min = std::min(range.min, 0.0F);
    range.max = range.min + (std::max(range.max, 0.0F) - range.min) * (255.0F / kReducedLimit);
  }
  return params_for_range(range, options.activations);
}

Range adjusted(Range range, const qdq::ParamGroup& group, const qdq::Plan& plan) {
  const auto span = [](Range of) { return std::max(of.max, 0.0F) - std::min(of.min, 0.0F); };
  // Two bits are as much as a fused op is worth. A Softmax over thousands of values would lose all eight.
  if (group.preferred_range && span(range) >= span(*group.preferred_range) / 4) return *group.preferred_range;
  // ONNX Runtime refuses to run a global average whose output's step is far finer than its input's.
  const float least = group.averaged ? plan.groups[*group.averaged].scale() : 0;
  if (span(range) < least) range.max = std::min(range.min, 0.0F) + least;
  return range;
}

}  // namespace

Calibrator::Calibrator(const ir::Model& model, const runtime::ExecutorOptions& options)
    : statistics_(options.observed.size()), executor_(model, options, [this](std::size_t index, const Tensor& values) {
        statistics_[index].add(executor_.resources().kernels, values.values<float>());
      }) {}

qdq::Plan choose_plan(const qdq::Placement& placement, std::span<const Statistics> statistics,
                      const PlanOptions& options) {
  ensure(statistics.size() == placement.observed_values().size(), "each observed value has statistics");
  qdq::Plan plan;
  if (options.reduce_range) plan.activation_limit = kReducedLimit;
  auto next = statistics.begin();
  for (const qdq::ParamGroup& group : placement.groups) {
    if (group.existing) {
      plan.groups.push_back(*group.existing);
    } else if (group.needs_calibration()) {
      plan.groups.push_back(activation_params(adjusted(options.select_range(*next++), group, plan), options));
    } else {
      const Range range = group.fixed_range ? *group.fixed_range : range_of_constant(*group.measured->constant());
      plan.groups.push_back(activation_params(range, options));
    }
  }
  for (const qdq::Product& product : placement.products) {
    const float input_scale = plan.groups[placement.group_of.at(&product.input())].scale();
    plan.products.push_back(quantize_product(product, input_scale, options.weights));
  }
  return plan;
}

}  // namespace qfuse::calibrate
