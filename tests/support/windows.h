// Sliding windows by their definition, for the kernels' references.
#pragma once

#include "kernels/window.h"
#include "support/random.h"

namespace qfuse::testing {

inline kernels::Window random_window(Random& random, int axes) {
  kernels::Window window{.batch = axes == 0 ? random.pick({1, 5, 7, 64, 65, 131}) : random.integer(1, 2)};
  for (int i = 0; i < axes; ++i) {
    kernels::WindowAxis axis{
        .kernel = random.integer(1, 3), .stride = random.integer(1, 2), .dilation = random.pick({1, 1, 2})};
    const auto span = static_cast<int>((axis.kernel - 1) * axis.dilation + 1);
    axis.input = span + random.integer(0, 12 / axes);
    axis.pad_begin = random.integer(0, static_cast<int>(axis.kernel) - 1);
    axis.pad_end = random.integer(0, static_cast<int>(axis.kernel) - 1);
    axis.output = (axis.input + axis.pad_begin + axis.pad_end - span) / axis.stride + 1;
    window.axes.push_back(axis);
  }
  return window;
}

inline std::int64_t input_pixels(const kernels::Window& window) {
  std::int64_t count = window.batch;
  for (const kernels::WindowAxis& axis : window.axes) count *= axis.input;
  return count;
}

/// The input pixel under a tap of an output pixel's window, or -1 in the padding.
inline std::int64_t pixel_under(const kernels::Window& window, std::int64_t output, std::int64_t tap) {
  std::int64_t pixel = 0, stride = 1;
  for (auto axis = window.axes.rbegin(); axis != window.axes.rend(); ++axis) {
    const std::int64_t index =
        output % axis->output * axis->stride + tap % axis->kernel * axis->dilation - axis->pad_begin;
    if (index < 0 || index >= axis->input) return -1;
    pixel += index * stride;
    stride *= axis->input;
    output /= axis->output;
    tap /= axis->kernel;
  }
  return pixel + output * stride;
}

inline int value_of(std::byte stored, bool is_signed) {
  return is_signed ? int{static_cast<std::int8_t>(stored)} : static_cast<int>(stored);
}

}  // namespace qfuse::testing
