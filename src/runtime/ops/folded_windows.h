// A convolution with a few output channels would fill a few lanes of each vector. So neighbouring windows along the
// last axis are folded into one: it is wider, has the channels of them all, and weights of zero where one does not
// reach.
#pragma once

#include "kernels/conv.h"

namespace qfuse::runtime {

/// How many windows to fold for the least time, which may be 1. `element_size` is that of the input.
std::int64_t windows_to_fold(const kernels::TileKernel& tile, const kernels::FilterShape& filter,
                             const kernels::Window& window, std::int64_t element_size);

/// The last window of a line may reach beyond the output.
kernels::Window folded_window(kernels::Window window, std::int64_t fold);

/// `zero_points` stand for zero: none for floats, or one, or one for each output channel.
Tensor folded_weight(const Tensor& weight, std::int64_t fold, std::int64_t stride,
                     std::span<const std::int32_t> zero_points);

/// What has a value for each output channel, for the channels of a folded window. One value, or none, stays so.
template <class T>
std::vector<T> folded_channels(std::span<const T> values, std::int64_t channels, std::int64_t fold) {
  std::vector<T> result(values.begin(), values.end());
  for (std::int64_t copy = 1; copy < fold && std::ssize(values) == channels; ++copy)
    result.insert(result.end(), values.begin(), values.end());
  return result;
}

}  // namespace qfuse::runtime
