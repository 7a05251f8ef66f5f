#include "runtime/ops/image.h"

#include "core/shape.h"
#include "runtime/lowering.h"
#include "runtime/ops/movement.h"
#include "runtime/ops/operands.h"

namespace qfuse::runtime {
namespace {

/// Entry `index` of an attribute that is absent or has `count` entries.
std::int64_t entry(const Shape& values, std::string_view name, std::size_t count, std::size_t index,
                   std::int64_t least) {
  constexpr std::int64_t kGreatest = std::int64_t{1} << 30;
  if (values.empty()) return least;
  if (values.size() != count) fail_input("expected {} {}, found {}", count, name, values.size());
  if (values[index] < least || values[index] > kGreatest)
    fail_input("the {} {} are out of range", name, shape_text(values));
  return values[index];
}

}  // namespace

WindowAttributes::WindowAttributes(Setup& setup, bool has_ceil_mode)
    : kernel_shape_(setup.integers("kernel_shape")),
      strides_(setup.integers("strides")),
      dilations_(setup.integers("dilations")),
      pads_(setup.integers("pads")),
      auto_pad_(setup.choice<AutoPad>("auto_pad", {"NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID"})),
      is_pool_(has_ceil_mode),
      ceil_mode_(has_ceil_mode && setup.flag("ceil_mode")) {}

kernels::Window WindowAttributes::describe(const Shape& image, const Shape& kernel) const {
  const std::size_t count = kernel.size();
  if (image.size() != count + 2) fail_input("expected an input of {} axes, found {}", count + 2, image.size());
  if (!kernel_shape_.empty() && kernel_shape_ != kernel) {
    fail_input("kernel_shape is {}, but the weight's is {}", shape_text(kernel_shape_), shape_text(kernel));
  }
  element_count(kernel);  // rejects a kernel whose taps cannot be numbered
  kernels::Window window{.batch = image[0]};
  window.axes.reserve(count);
  const bool padded = auto_pad_ == AutoPad::notset;
  for (std::size_t axis = 0; axis < count; ++axis) {
    window.axes.push_back({.input = image[axis + 1],
                           .kernel = entry(kernel, "kernel lengths", count, axis, 1),
                           .stride = entry(strides_, "strides", count, axis, 1),
                           .dilation = entry(dilations_, "dilations", count, axis, 1),
                           .pad_begin = padded ? entry(pads_, "pads", 2 * count, axis, 0) : 0,
                           .pad_end = padded ? entry(pads_, "pads", 2 * count, count + axis, 0) : 0});
  }
  return window;
}

kernels::Window WindowAttributes::slide(const Shape& image, const Shape& kernel) const {
  kernels::Window window = describe(image, kernel);
  for (kernels::WindowAxis& axis : window.axes) {
    if (auto_pad_ == AutoPad::same_upper || auto_pad_ == AutoPad::same_lower) {
      axis.output = divide_up(axis.input, axis.stride);
      const std::int64_t total =
          std::max<std::int64_t>((axis.output - 1) * axis.stride + span_of(axis) - axis.input, 0);
      axis.pad_begin = auto_pad_ == AutoPad::same_upper ? total / 2 : total - total / 2;
      axis.pad_end = total - axis.pad_begin;
      continue;
    }
    const std::int64_t padded = axis.pad_begin + axis.input + axis.pad_end;
    const std::int64_t room = padded - span_of(axis) + (ceil_mode_ ? axis.stride - 1 : 0);
    // As in ONNX Runtime, a pool's only window may overhang by less than a stride.
    if (room < (is_pool_ && !ceil_mode_ && axis.input > 0 ? 1 - axis.stride : 0))
      fail_input("a window of {} does not fit an axis of {}, padding included", span_of(axis), padded);
    axis.output = room / axis.stride + 1;
    // No window may start in the padding at the end.
    if (ceil_mode_ && (axis.output - 1) * axis.stride >= axis.pad_begin + axis.input) --axis.output;
  }
  element_count(output_shape(window, 1));  // rejects pads that make too many windows
  return window;
}

Shape output_shape(const kernels::Window& window, std::int64_t channels) {
  Shape shape;
  shape.reserve(window.axes.size() + 2);
  shape.push_back(window.batch);
  for (const kernels::WindowAxis& axis : window.axes) shape.push_back(axis.output);
  shape.push_back(channels);
  return shape;
}

Operator on_channels_last(Setup& setup, Operator run) {
  return [marked = setup.flag(kChannelsLast), run = std::move(run)](Call& call) {
    const std::size_t rank = call.input(0).rank();
    expect_least_rank(call.input(0).shape(), 3);
    if (marked) return run(call);
    const Tensor image = transpose(call, call.input(0), to_channels_last(rank));
    std::vector<const Tensor*> inputs(call.inputs().begin(), call.inputs().end());
    inputs[0] = &image;
    const Tensor result = result_of(run, call.resources(), inputs);
    call.set_output(transpose(call, result, to_channels_first(rank)));
  };
}

}  // namespace qfuse::runtime
