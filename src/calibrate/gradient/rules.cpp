#include "calibrate/gradient/rules.h"

#include <numeric>

#include "core/noise.h"
#include "ir/extract.h"
#include "ir/op_traits.h"
#include "ir/queries.h"
#include "runtime/lowering.h"

namespace qfuse::calibrate {
namespace {

double finite_square(float value) { return std::isfinite(value) ? static_cast<double>(value) * value : 0; }

}  // namespace

GradientRule rule_for(const ir::Node& node) {
  const bool has_weight = node.constant_input(1) != nullptr;
  if (node.is("Conv") && has_weight) return {pull_conv, false};
  if (node.is("ConvTranspose") && has_weight) return {pull_conv_transpose, false};
  if (is_any_of(node, {"MatMul", "Gemm"})) return {pull_matrix_product, !has_weight};
  if (is_any_of(node, {"Add", "Sub", "Sum"})) return {pull_sum, false};
  if (node.is("Mul")) return {pull_mul, !has_weight && !node.constant_input(0)};
  if (has_trait(node, ir::kCopies | ir::kCasts | ir::kReshapes) || is_any_of(node, {"CastLike", "Dropout"}))
    return {pull_reshape, false};
  if (node.is("Relu")) return {pull_relu};
  if (node.is("Transpose")) return {pull_transpose, false};
  if (node.is("Resize")) return {pull_resize, false};
  if (has_trait(node, ir::kSelects | ir::kRepeats | ir::kMerges | ir::kPads)) return {pull_selection, false};
  if (is_any_of(node, {"AveragePool", "MaxPool"})) return {pull_pool, node.is("MaxPool")};
  if (is_any_of(node, {"GlobalAveragePool", "ReduceMean", "ReduceSum"})) return {pull_reduction, false};
  if (is_any_of(node, {"GlobalMaxPool", "ReduceMax", "ReduceMin"})) return {pull_reduction};
  if (is_any_of(node, {"Softmax", "LogSoftmax"})) return {pull_softmax};
  if (has_trait(node, ir::kNormalizesRows)) return {pull_layer_norm};
  if (runtime::is_pointwise(node) ||
      is_any_of(node, {"BatchNormalization", "Clip", "Div", "Max", "Min", "Pow", "PRelu"}))
    return {pull_elementwise};
  return {pass_relative_error};
}

void pass_relative_error(const BackStep& step) {
  double damage = 0;  // of an error as large as the outputs themselves
  for (std::size_t index = 0; index < step.gradients.size(); ++index) {
    if (step.gradients[index].type() == ElementType::undefined) continue;
    const auto gradient = step.gradients[index].values<float>(),
               output = step.values_of(step.node.output(index)).values<float>();
    damage += std::transform_reduce(output.begin(), output.end(), gradient.begin(), 0.0, std::plus(),
                                    [](float value, float slope) { return finite_square(value * slope); });
  }
  for (const ir::Value* input : ir::variable_inputs(step.node)) {
    if (!step.wants(input)) continue;
    const std::span<const float> values = step.values_of(input).values<float>();
    const double power = std::transform_reduce(values.begin(), values.end(), 0.0, std::plus(), finite_square);
    if (power == 0) continue;
    Tensor gradient = step.tools.floats(step.shape_of(input));
    const auto size = static_cast<float>(std::sqrt(damage / power));
    std::uint64_t index = 0;
    for (float& element : gradient.values<float>()) element = size * random_sign(0, index++);
    step.give(input, gradient);
  }
}

}  // namespace qfuse::calibrate
