#include "kernels/pool.h"

#include <cmath>

#include "core/convert.h"
#include "core/element_type.h"
#include "runtime/ops/image.h"
#include "runtime/ops/operands.h"
#include "runtime/ops/plane_windows.h"
#include "runtime/registry.h"

namespace qfuse::runtime {
namespace {

using Pool = void (*)(Call&, const kernels::Pooling&, const Shape&);

void take_maximum(Call& call, const kernels::Pooling& pooling, const Shape& shape) {
  const Tensor& input = call.input(0);
  Tensor& output = call.output(input.type(), shape);
  if (is_8_bit(input.type())) {
    max_pool(call.kernels(), pooling, input.bytes(), input.type() == ElementType::int8, output.bytes());
  } else {
    const float* values = call.floats(0).data();
    max_pool(call.kernels(), pooling, values, output.values<float>().data());
  }
}

void average_floats(Call& call, const kernels::Pooling& pooling, const Shape& shape) {
  average_pool(call.kernels(), pooling, call.floats(0).data(),
               call.output(ElementType::float32, shape).values<float>().data());
}

void average_bytes(Call& call, const kernels::Pooling& pooling, const Shape& shape) {
  average_pool(call.kernels(), pooling, byte_input(call, {0}), byte_output(call, shape, 3, call.input(0).type()));
}

template <Pool Run, bool Global>
class PoolOp {
 public:
  explicit PoolOp(Setup& setup)
      : attributes_(setup, /*has_ceil_mode=*/true), count_padding_(setup.flag("count_include_pad")) {
    setup.ignore("storage_order");  // concerns only the output of indices
  }

  void operator()(Call& call) const {
    const Shape& image = call.input(0).shape();
    const Shape kernel = Global ? Shape(image.begin() + 1, image.end() - 1) : attributes_.kernel_shape();
    const kernels::Pooling pooling{attributes_.slide(image, kernel), image.back(), count_padding_};
    Run(call, pooling, output_shape(pooling.window, pooling.channels));
  }

 private:
  WindowAttributes attributes_;
  bool count_padding_;
};

/// The column-major index of the pixel whose row-major index is `index`.
std::int64_t to_column_major(std::int64_t index, const Shape& image) {
  std::int64_t result = 0;
  for (std::size_t axis = image.size(); axis-- > 2; index /= image[axis])
    result = result * image[axis] + index % image[axis];
  return result;
}

/// Channels-first. The first of equal maxima wins, and a window that covers only padding has the index -1.
Operator max_pool_with_indices(Setup& setup) {
  return [attributes = WindowAttributes(setup, /*has_ceil_mode=*/true),
          column_major = setup.flag("storage_order")](Call& call) {
    const Tensor& input = call.input(0);
    if (input.type() != ElementType::float32 && !is_8_bit(input.type())) fail_element_type(input.type());
    const PlaneWindows windows(attributes, input.shape(), attributes.kernel_shape());
    const Tensor floats = converted(input, ElementType::float32);
    Tensor pooled = call.temporary(ElementType::float32, windows.pooled_shape());
    const float* values = floats.values<float>().data();
    float* maxima = pooled.values<float>().data();
    std::int64_t* indices = call.output(ElementType::int64, pooled.shape(), 1).values<std::int64_t>().data();
    windows.for_each([&](std::int64_t plane, std::int64_t window, std::span<const WindowTap> taps) {
      const std::int64_t start = plane * windows.plane_size(), at = plane * windows.count() + window;
      maxima[at] = -INFINITY;
      indices[at] = -1;
      if (taps.empty()) return;
      const std::int64_t best =
          std::ranges::max(taps, {}, [&](const WindowTap& tap) { return values[start + tap.in_plane]; }).in_plane;
      maxima[at] = values[start + best];
      indices[at] = start + (column_major ? to_column_major(best, input.shape()) : best);
    });
    call.set_output(converted(pooled, input.type()));
  };
}

Operator create_max_pool(Setup& setup) {
  return setup.node().output(1) ? max_pool_with_indices(setup) : create_on_images<PoolOp<take_maximum, false>>(setup);
}

constexpr OpEntry kPoolOps[] = {
    {"AveragePool", create_on_images<PoolOp<average_floats, false>>},
    {"GlobalAveragePool", create_on_images<PoolOp<average_floats, true>>},
    {.op = "MaxPool", .create = create_max_pool, .max_outputs = 2},
    {"GlobalMaxPool", create_on_images<PoolOp<take_maximum, true>>},
    {"QLinearAveragePool", create_on_images<PoolOp<average_bytes, false>>, ir::kMicrosoft},
    {"QLinearGlobalAveragePool", create_on_images<PoolOp<average_bytes, true>>, ir::kMicrosoft},
};

}  // namespace

std::span<const OpEntry> pool_ops() { return kPoolOps; }

}  // namespace qfuse::runtime
