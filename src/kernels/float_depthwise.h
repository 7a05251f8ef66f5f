// Depthwise convolution of planes of floats, for the kernel widths and strides that mobile networks use.
#pragma once

#include "kernels/results.h"

namespace qfuse::kernels {

/// Returns false, and does nothing, unless the filter, the window and the instruction set suit.
bool convolve_depthwise(const Context& context, const Window& window, const float* input, const PackedFilter& filter,
                        const Results& results);

}  // namespace qfuse::kernels
