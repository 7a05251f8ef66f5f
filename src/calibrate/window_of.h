#pragma once

#include "ir/ir.h"
#include "kernels/window.h"

namespace qfuse::calibrate {

/// The windows of a Conv or pool over an input of shape [batch, channels, spatial...].
/// An empty `kernel` stands for the node's kernel_shape.
kernels::Window window_of(const ir::Node& node, const Shape& input, const Shape& kernel = {});

inline constexpr std::int64_t kInPadding = -1;

/// Where each tap of an output pixel's window lies within one channel of the input, in row-major order of the kernel.
void find_taps(const kernels::Window& window, std::int64_t pixel, std::vector<std::int64_t>& offsets);

}  // namespace qfuse::calibrate
