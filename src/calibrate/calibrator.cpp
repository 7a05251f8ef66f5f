#include "calibrate/calibrator.h"

namespace qfuse::calibrate {
namespace {

Range range_of_constant(const Tensor& constant) {
  if (constant.size() == 0) return {};
  const auto [min, max] = std::ranges::minmax(constant.values<float>());
  return {min, max};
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
  auto next = statistics.begin();
  for (const qdq::ParamGroup& group : placement.groups) {
    if (group.existing) {
      plan.groups.push_back(*group.existing);
    } else if (group.needs_calibration()) {
      plan.groups.push_back(params_for_range(options.select_range(*next++), options.activations));
    } else {
      const Range range = group.fixed_range ? *group.fixed_range : range_of_constant(*group.measured->constant());
      plan.groups.push_back(params_for_range(range, options.activations));
    }
  }
  for (const qdq::Product& product : placement.products) {
    const float input_scale = plan.groups[placement.group_of.at(&product.input())].scale();
    plan.products.push_back(quantize_product(product, input_scale, options.weights));
  }
  return plan;
}

}  // namespace qfuse::calibrate
