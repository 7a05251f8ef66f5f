#include "runtime/ops/folded_windows.h"

#include <cstring>

#include "core/element_type.h"
#include "core/shape.h"

namespace qfuse::runtime {

std::int64_t windows_to_fold(const kernels::TileKernel& tile, const kernels::FilterShape& filter,
                             const kernels::Window& window, std::int64_t element_size) {
  const kernels::WindowAxis& last = window.axes.back();
  if (filter.groups != 1 || last.dilation != 1 || last.output == 0 || last.stride > last.kernel) return 1;
  // In cycles. A tile of one vector waits for its few sums, and each window has a cost of its own.
  constexpr double kStep = 0.5, kLeastStep = 0.7, kWindow = 5, kVector = 4, kCrop = 1, kLeastGain = 1.15;
  const std::int64_t lines = filter.taps / last.kernel;
  const auto time_of = [&](std::int64_t fold) {
    const std::int64_t bytes = (last.kernel + (fold - 1) * last.stride) * filter.inputs * element_size;
    const auto steps = static_cast<double>(lines * divide_up(bytes, kernels::kStepBytes));
    const auto vectors = static_cast<double>(divide_up(fold * filter.outputs, tile.lanes));
    const double each = steps * std::max(kStep * vectors, kLeastStep) + kWindow + kVector * vectors;
    return (each + (last.output % fold == 0 ? 0 : kCrop * fold)) * static_cast<double>(divide_up(last.output, fold));
  };
  std::int64_t best = 1;
  for (std::int64_t fold = 2; fold * filter.outputs <= std::int64_t{tile.lanes} * tile.max_vectors; fold *= 2) {
    if (time_of(fold) * kLeastGain < time_of(best)) best = fold;
  }
  return best;
}

kernels::Window folded_window(kernels::Window window, std::int64_t fold) {
  kernels::WindowAxis& last = window.axes.back();
  last.kernel += (fold - 1) * last.stride;
  last.stride *= fold;
  last.output = divide_up(last.output, fold);
  return window;
}

Tensor folded_weight(const Tensor& weight, std::int64_t fold, std::int64_t stride,
                     std::span<const std::int32_t> zero_points) {
  if (fold == 1) return weight;
  Shape shape = weight.shape();
  const std::int64_t outputs = shape[0], width = shape.back(), lines = element_count(shape, 1, shape.size() - 1);
  shape[0] *= fold;
  shape.back() += (fold - 1) * stride;
  Tensor result(weight.type(), shape);
  const auto size = static_cast<std::int64_t>(bytes_of(weight.type()));
  for (std::int64_t channel = 0; channel < shape[0]; ++channel) {
    std::byte* const filter = result.bytes() + channel * lines * shape.back() * size;
    if (!zero_points.empty()) std::memset(filter, zero_points[channel % std::ssize(zero_points)], lines * shape.back());
    for (std::int64_t line = 0; line < lines; ++line) {
      std::memcpy(filter + (line * shape.back() + channel / outputs * stride) * size,
                  weight.bytes() + (channel % outputs * lines + line) * width * size, width * size);
    }
  }
  return result;
}

}  // namespace qfuse::runtime
