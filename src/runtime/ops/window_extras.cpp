// The rarer ops on sliding windows, which have no kernels of their own.
#include <cmath>
#include <cstring>

#include "core/convert.h"
#include "core/element_type.h"
#include "core/shape.h"
#include "runtime/ops/operands.h"
#include "runtime/ops/plane_windows.h"
#include "runtime/registry.h"

namespace qfuse::runtime {
namespace {

template <bool Global>
Operator lp_pool(Setup& setup) {
  const auto order = static_cast<double>(setup.integer("p", 2));
  if (order < 1) fail_input("expected a positive p, found {}", order);
  return [order, attributes = WindowAttributes(setup, /*has_ceil_mode=*/true)](Call& call) {
    const std::span<const float> input = call.floats(0);
    const Shape& image = call.input(0).shape();
    const PlaneWindows windows(attributes, image, Global ? spatial_shape(image) : attributes.kernel_shape());
    std::vector<double> powers(input.size());
    std::ranges::transform(input, powers.begin(), [&](double value) { return std::pow(std::abs(value), order); });
    float* output = call.output(ElementType::float32, windows.pooled_shape()).values<float>().data();
    windows.for_each([&](std::int64_t plane, std::int64_t window, std::span<const WindowTap> taps) {
      double sum = 0;
      for (const WindowTap& tap : taps) sum += powers[plane * windows.plane_size() + tap.in_plane];
      output[plane * windows.count() + window] = static_cast<float>(std::pow(sum, 1 / order));
    });
  };
}

/// The smallest image that pools to the shape `pooled`.
Shape unpooled_shape(const WindowAttributes& attributes, const Shape& pooled) {
  Shape channels_last = spatial_shape(pooled), shape{pooled[0], pooled[1]};
  channels_last.insert(channels_last.begin(), pooled[0]);
  channels_last.push_back(pooled[1]);
  for (const kernels::WindowAxis& axis : attributes.describe(channels_last, attributes.kernel_shape()).axes) {
    element_count(Shape{axis.input, axis.stride});  // rejects a product that would overflow
    shape.push_back((axis.input - 1) * axis.stride + axis.kernel - axis.pad_begin - axis.pad_end);
  }
  return shape;
}

/// The indices count within the output, also where its shape is given: that is how MaxPool made them.
Operator max_unpool(Setup& setup) {
  return [attributes = WindowAttributes(setup, /*has_ceil_mode=*/false)](Call& call) {
    const Tensor &values = call.input(0), &indices = call.input(1);
    expect_shape("indices", indices, values.shape());
    const Shape shape =
        call.optional_input(2) ? to_vector<std::int64_t>(call.input(2)) : unpooled_shape(attributes, values.shape());
    if (shape.size() != values.rank())
      fail_input("expected an output shape of {} axes, found {}", values.rank(), shape_text(shape));
    Tensor& output = call.output(values.type(), shape);
    std::fill_n(output.bytes(), output.byte_size(), std::byte{0});
    const std::size_t size = bytes_of(values.type());
    const std::byte* value = values.bytes();
    for (const std::int64_t index : indices.values<std::int64_t>()) {
      if (index < 0 || std::cmp_greater_equal(index, output.size()))
        fail_input("the index {} is outside an output of shape {}", index, shape_text(shape));
      std::memcpy(output.bytes() + index * size, value, size);
      value += size;
    }
  };
}

Operator col2im(Setup& setup) {
  return [attributes = WindowAttributes(setup, /*has_ceil_mode=*/false)](Call& call) {
    const float* input = call.floats(0).data();
    const Shape &columns = call.input(0).shape(), block = to_vector<std::int64_t>(call.input(2));
    const std::int64_t block_size = element_count(block);
    if (columns.size() != 3 || block_size == 0 || columns[1] % block_size != 0)
      fail_input("an input of shape {} does not hold blocks of {}", shape_text(columns), shape_text(block));
    Shape image = to_vector<std::int64_t>(call.input(1));
    image.insert(image.begin(), {columns[0], columns[1] / block_size});
    const PlaneWindows windows(attributes, image, block);
    if (windows.count() != columns[2]) fail_input("expected {} blocks, found {}", windows.count(), columns[2]);
    const std::span<float> output = call.output(ElementType::float32, image).values<float>();
    std::ranges::fill(output, 0.0F);
    windows.for_each([&](std::int64_t plane, std::int64_t window, std::span<const WindowTap> taps) {
      for (const auto [in_kernel, in_plane] : taps)
        output[plane * windows.plane_size() + in_plane] +=
            input[(plane * block_size + in_kernel) * columns[2] + window];
    });
  };
}

constexpr OpEntry kWindowExtrasOps[] = {
    {"Col2Im", col2im},
    {"GlobalLpPool", lp_pool<true>},
    {"LpPool", lp_pool<false>},
    {"MaxUnpool", max_unpool},
};

}  // namespace

std::span<const OpEntry> window_extras_ops() { return kWindowExtrasOps; }

}  // namespace qfuse::runtime
