// A transposed convolution as ordinary ones. The output pixels at one offset within the stride, a phase, all take the
// same few taps, so each phase is a convolution of stride 1 with those taps in reverse.
#pragma once

#include <optional>

#include "kernels/conv.h"

namespace qfuse::kernels {

struct TransposedFilter {
  FilterShape shape;
  /// In row-major order of the strides. A phase that no tap reaches has no filter.
  std::vector<std::optional<FloatFilter>> phases;
};

/// `weights` is ONNX's [input channel][output channel of its group][tap]. The result serves every window with these
/// kernel sizes, strides and dilations.
TransposedFilter pack_transposed(const Isa& isa, const Window& window, const FilterShape& shape, const float* weights);

/// Input pixel i adds to output pixel `i * stride + tap * dilation - pad_begin`. Images are channels-last.
/// `workspace` holds transposed_workspace() floats.
void convolve_transposed(Context& context, const Window& window, const float* input, const TransposedFilter& filter,
                         std::span<const float> bias, float* workspace, float* output);

std::int64_t transposed_workspace(const Window& window, const TransposedFilter& filter);

}  // namespace qfuse::kernels
