// Convolution on channels-last images. A matrix product is the case of a window without axes.
//
// Integer sums are exact in 32 bits and wrap beyond, as ONNX allows: that takes a depth above 33,000.
#pragma once

#include <limits>

#include "kernels/elementwise.h"
#include "kernels/filter.h"
#include "kernels/window.h"

namespace qfuse::kernels {

struct FloatEpilogue {
  std::span<const float> bias;  // empty, or one per output channel
  float min = -std::numeric_limits<float>::infinity();
  float max = std::numeric_limits<float>::infinity();
  /// In place of the bounds. Its rows are the windows, and if it ends in rounding, the output is of bytes.
  std::span<const Link> chain;
};

/// Packs for Winograd's method where that is faster with this window. Its sums then have some ten times the rounding
/// error, and what is not finite spreads to the neighbouring pixels.
FloatFilter pack_filter(Context& context, const FilterShape& shape, const float* weights, WeightStrides strides,
                        const Window& window);

void convolve(Context& context, const Window& window, const float* input, const FloatFilter& filter,
              const FloatEpilogue& epilogue, float* output);

struct IntegerEpilogue {
  enum class Output {
    bytes,   // round(float(sum + bias) * multiplier), by `rounding`
    floats,  // float(sum + bias) * (row factor * multiplier) + float bias
    sums,    // sum + bias, as int32
  };

  Output output = Output::bytes;
  std::span<const std::int32_t> bias;  // empty, or one per output channel
  std::span<const float> multipliers;  // one, or one per output channel; none for sums
  ByteRounding rounding{};
  std::span<const float> row_factors;  // for floats: empty, or one per window
  std::span<const float> float_bias;   // for floats: empty, or one per output channel
  std::span<const Link> chain;         // for floats: as in a FloatEpilogue
};

/// Packs for windows with the kernel, strides and dilations of this one, and in the form that is fastest at its size.
IntegerFilter pack_filter(const Isa& isa, const FilterShape& shape, const ByteWeights& weights, const Window& window);

/// The input's scale is not used: it is part of the multipliers. Padding has the value of its zero point.
void convolve(Context& context, const Window& window, const ByteInput& input, const IntegerFilter& filter,
              const IntegerEpilogue& epilogue, std::byte* output);

}  // namespace qfuse::kernels
