#include <numeric>

#include "calibrate/gradient/rules.h"
#include "core/convert.h"
#include "core/shape.h"
#include "core/strided.h"
#include "runtime/lowering.h"
#include "runtime/ops/plane_windows.h"

namespace qfuse::calibrate {
namespace {

bool is_data(const ir::Node& node, std::size_t index) {
  return node.is("Concat") || (node.is("Where") ? index > 0 : index == 0);
}

/// The input's shape with 1 on each reduced axis.
Shape reduced_shape(const BackStep& step) {
  const ir::Node& node = step.node;
  Shape shape = step.shape_of(node.input(0));
  if (step.gradient().rank() == shape.size()) return step.gradient().shape();
  const Shape axes =
      node.input(1) ? to_vector<std::int64_t>(step.values_of(node.input(1))) : node.attribute("axes", Shape{});
  for (const std::int64_t axis : axes.empty() ? all_axes(shape.size()) : axes)
    shape[resolve_axis(axis, shape.size())] = 1;
  return shape;
}

}  // namespace

void pull_reshape(const BackStep& step) {
  const ir::Value* input = step.node.input(0);
  if (step.wants(input)) step.give(input, step.gradient().reshaped(step.shape_of(input)));
}

void pull_transpose(const BackStep& step) {
  Shape reversed = all_axes(step.gradient().rank());
  std::ranges::reverse(reversed);
  const Shape order = step.node.attribute("perm", reversed);
  step.give(step.node.input(0), transposed(step.gradient(), inverse_permutation(order)));
}

/// Runs the op on the elements' numbers, which shows where each output came from. 0 is padding.
void pull_selection(const BackStep& step) {
  const ir::Node& node = step.node;
  std::vector<const Tensor*> inputs = step.inputs();
  std::vector<Tensor> numbers(inputs.size());
  std::int64_t count = 1;
  for (std::size_t index = 0; index < inputs.size(); ++index) {
    if (!is_data(node, index)) continue;
    inputs[index] = &(numbers[index] = step.tools.take(ElementType::int32, step.shape_of(node.input(index))));
    const std::span<std::int32_t> values = numbers[index].values<std::int32_t>();
    if (count + std::ssize(values) > std::numeric_limits<std::int32_t>::max()) return;
    std::iota(values.begin(), values.end(), static_cast<std::int32_t>(count));
    count += std::ssize(values);
  }
  if (node.is("Pad") && inputs.size() > 2) inputs[2] = nullptr;
  const std::vector<Tensor> origins = step.tools.run(node, inputs);
  Tensor all = step.tools.zeros({count});
  const std::span<float> sums = all.values<float>();
  for (std::size_t output = 0; output < origins.size(); ++output) {
    if (step.gradients[output].type() == ElementType::undefined) continue;
    const float* gradient = step.gradients[output].values<float>().data();
    for (const std::int32_t origin : origins[output].values<std::int32_t>()) sums[origin] += *gradient++;
  }
  for (std::size_t index = 0; index < inputs.size(); ++index) {
    if (numbers[index].size() == 0 || !step.wants(node.input(index))) continue;
    Tensor gradient = step.tools.floats(numbers[index].shape());
    std::ranges::copy(sums.subspan(numbers[index].values<std::int32_t>()[0], gradient.size()),
                      gradient.values<float>().begin());
    step.give(node.input(index), gradient);
  }
}

/// As if it took the nearest value.
void pull_resize(const BackStep& step) {
  const Shape &from = step.shape_of(step.node.input(0)), &to = step.gradient().shape();
  Shape origins{0};
  for (std::size_t axis = 0; axis < to.size(); ++axis) {
    for (const std::int64_t outer : std::exchange(origins, {})) {
      for (std::int64_t i = 0; i < to[axis]; ++i) origins.push_back(outer * from[axis] + i * from[axis] / to[axis]);
    }
  }
  Tensor result = step.tools.zeros(from);
  float* const sums = result.values<float>().data();
  const float* gradient = step.gradient().values<float>().data();
  for (const std::int64_t origin : origins) sums[origin] += *gradient++;
  step.give(step.node.input(0), result);
}

void pull_pool(const BackStep& step) {
  const ir::Value* input = step.node.input(0);
  const Shape& shape = step.shape_of(input);
  const runtime::PlaneWindows windows = runtime::windows_of(step.node, shape);
  Tensor result = step.tools.zeros(shape);
  const float* const values = step.node.is("MaxPool") ? step.values_of(input).values<float>().data() : nullptr;
  const float* const gradient = step.gradient().values<float>().data();
  float* const sums = result.values<float>().data();
  // All planes have the same windows.
  std::vector<std::int64_t> places, ends;
  for (std::int64_t window = 0; window < windows.count(); ++window) {
    for (const runtime::WindowTap& tap : windows.taps_of(window)) places.push_back(tap.in_plane);
    ends.push_back(std::ssize(places));
  }
  step.tools.kernels().parallel_for(windows.planes(), std::ssize(places), [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t plane = begin, start = begin * windows.plane_size(); plane < end;
         ++plane, start += windows.plane_size()) {
      for (std::int64_t window = 0, first = 0; window < windows.count(); first = ends[window++]) {
        const std::span<const std::int64_t> taps = std::span(places).subspan(first, ends[window] - first);
        const float share = gradient[plane * windows.count() + window];
        if (values && !taps.empty()) {
          sums[start + std::ranges::max(taps, {}, [&](std::int64_t place) { return values[start + place]; })] += share;
        } else {
          for (const std::int64_t place : taps) sums[start + place] += share / static_cast<float>(taps.size());
        }
      }
    }
  });
  step.give(input, result);
}

void pull_reduction(const BackStep& step) {
  const ir::Node& node = step.node;
  const Shape& shape = step.shape_of(node.input(0));
  Tensor result = step.tools.floats(shape);
  copy_strided(step.gradient(), 0, broadcast_strides(reduced_shape(step), shape), result);
  const std::span<float> gradient = result.values<float>();
  if (node.is("GlobalAveragePool") || node.is("ReduceMean")) {
    const float share = static_cast<float>(step.gradient().size()) / static_cast<float>(gradient.size());
    for (float& element : gradient) element *= share;
  } else if (!node.is("ReduceSum")) {
    Tensor extremes = step.tools.floats(shape);
    copy_strided(step.tools.run(node, step.inputs())[0], 0, broadcast_strides(reduced_shape(step), shape), extremes);
    const std::span<const float> values = step.values_of(node.input(0)).values<float>(),
                                 chosen = extremes.values<float>();
    for (std::size_t i = 0; i < gradient.size(); ++i) gradient[i] = values[i] == chosen[i] ? gradient[i] : 0;
  }
  step.give(node.input(0), result);
}

}  // namespace qfuse::calibrate
