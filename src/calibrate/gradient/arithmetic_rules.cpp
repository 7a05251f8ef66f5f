#include <bit>

#include "calibrate/gradient/rules.h"
#include "core/shape.h"
#include "core/strided.h"
#include "ir/op_traits.h"
#include "runtime/ops/lines.h"

namespace qfuse::calibrate {
namespace {

/// `function` of each pair of elements. `right` is broadcast to the shape of `left`.
template <class Function>
Tensor combined(GradientTools& tools, const Tensor& left, const Tensor& right, Function function) {
  Tensor result = tools.floats(left.shape());
  if (right.shape() == left.shape()) {
    float* const out = result.values<float>().data();
    const float *a = left.values<float>().data(), *b = right.values<float>().data();
    tools.kernels().parallel_for(static_cast<std::int64_t>(left.size()), 1, [=](std::int64_t begin, std::int64_t end) {
      for (std::int64_t i = begin; i < end; ++i) out[i] = function(a[i], b[i]);
    });
    return result;
  }
  const Shape strides[] = {broadcast_strides(right.shape(), left.shape())};
  for_each_run(left.shape(), strides, [&](const Run& run) {
    float* const out = result.values<float>().data() + run.position;
    const float *a = left.values<float>().data() + run.position, *b = right.values<float>().data() + run.offset[0];
    if (run.step[0] == 1) {
      for (std::int64_t i = 0; i < run.length; ++i) out[i] = function(a[i], b[i]);
    } else {
      for (std::int64_t i = 0; i < run.length; ++i) out[i] = function(a[i], b[i * run.step[0]]);
    }
  });
  return result;
}

}  // namespace

void pull_sum(const BackStep& step) {
  for (std::size_t index = 0; index < step.node.inputs().size(); ++index) {
    const ir::Value* input = step.node.input(index);
    if (!step.wants(input)) continue;
    const Tensor& gradient = step.gradient();
    const bool negated = step.node.is("Sub") && index == 1;
    step.give_summed(input,
                     negated ? combined(step.tools, gradient, gradient, [](float a, float) { return -a; }) : gradient);
  }
}

void pull_mul(const BackStep& step) {
  for (const std::size_t index : {0, 1}) {
    if (!step.wants(step.node.input(index))) continue;
    const Tensor& other = step.values_of(step.node.input(1 - index));
    step.give_summed(step.node.input(index), combined(step.tools, step.gradient(), other, std::multiplies()));
  }
}

void pull_relu(const BackStep& step) {
  const ir::Value* input = step.node.input(0);
  step.give(input, combined(step.tools, step.gradient(), step.values_of(input), [](float gradient, float value) {
              const std::int32_t is_open = (value > 0 ? -1 : 0) & (std::abs(gradient) < INFINITY ? -1 : 0);
              return std::bit_cast<float>(std::bit_cast<std::int32_t>(gradient) & is_open);
            }));
}

/// By finite differences: each output depends on one element of each input, so all can be nudged at once.
void pull_elementwise(const BackStep& step) {
  std::vector<const Tensor*> inputs = step.inputs();
  const Tensor output = step.tools.run(step.node, inputs)[0];
  const auto nudge = [](float value) { return std::abs(value) * 0x1p-9F + 0x1p-16F; };
  for (std::size_t index = 0; index < (step.node.is("BatchNormalization") ? 1 : inputs.size()); ++index) {
    if (!step.wants(step.node.input(index))) continue;
    const Tensor& input = *inputs[index];
    // Downwards from zero a square root would fail.
    const Tensor nudged = combined(step.tools, input, input, [=](float value, float) { return value + nudge(value); });
    inputs[index] = &nudged;
    const Tensor change = combined(step.tools, step.tools.run(step.node, inputs)[0], output, std::minus());
    inputs[index] = &input;
    const Tensor slope =
        combined(step.tools, change, input, [=](float rise, float value) { return rise / nudge(value); });
    step.give_summed(step.node.input(index), combined(step.tools, step.gradient(), slope, [](float a, float b) {
                       return std::abs(a * b) < std::numeric_limits<float>::infinity() ? a * b : 0;
                     }));
  }
}

void pull_softmax(const BackStep& step) {
  const Tensor output = step.tools.run(step.node, step.inputs())[0];
  Tensor result = step.tools.floats(output.shape());
  const bool logarithmic = step.node.is("LogSoftmax");
  const float *y = output.values<float>().data(), *gradient = step.gradient().values<float>().data();
  float* const out = result.values<float>().data();
  const std::size_t axis = resolve_axis(step.node.integer("axis", -1), output.rank());
  runtime::for_each_line(output.shape(), axis, [&](const runtime::Line& line) {
    const std::int64_t first = line.at(0), end = line.at(line.length);
    float sum = 0;
    for (std::int64_t i = first; i < end; i += line.step) sum += logarithmic ? gradient[i] : gradient[i] * y[i];
    for (std::int64_t i = first; i < end; i += line.step)
      out[i] = logarithmic ? gradient[i] - std::exp(y[i]) * sum : y[i] * (gradient[i] - sum);
  });
  step.give(step.node.input(0), result);
}

void pull_layer_norm(const BackStep& step) {
  const ir::Node& node = step.node;
  if (!step.wants(node.input(0))) return;
  Tensor result = combined(step.tools, step.gradient(), step.values_of(node.input(1)), std::multiplies());
  const float* const input = step.values_of(node.input(0)).values<float>().data();
  const std::size_t axis = resolve_axis(node.integer("axis", -1), result.rank());
  const double centring = has_trait(node, ir::kCentres) ? 1 : 0, epsilon = node.attribute("epsilon", 1e-5F);
  const std::int64_t length = element_count(result.shape(), axis, result.rank());
  for (std::size_t first = 0; first < result.size(); first += length) {
    const float* const x = input + first;
    float* const g = &result.values<float>()[first];
    double sum_x = 0, sum_xx = 0, sum_g = 0, sum_gx = 0;
    for (std::int64_t i = 0; i < length; ++i) {
      sum_x += x[i];
      sum_xx += static_cast<double>(x[i]) * x[i];
      sum_g += g[i];
      sum_gx += static_cast<double>(g[i]) * x[i];
    }
    const auto count = static_cast<double>(length);
    const double mean = centring * sum_x / count, variance = std::max(sum_xx / count - mean * mean, 0.0) + epsilon;
    const double along = (sum_gx - mean * sum_g) / count / variance, level = centring * sum_g / count;
    const double gain = 1 / std::sqrt(variance);
    for (std::int64_t i = 0; i < length; ++i) g[i] = static_cast<float>((g[i] - level - (x[i] - mean) * along) * gain);
  }
  step.give(node.input(0), result);
}

}  // namespace qfuse::calibrate
