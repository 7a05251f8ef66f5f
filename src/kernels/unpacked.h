#pragma once

#include "kernels/conv.h"

namespace qfuse::kernels {

/// A matrix product that keeps nothing: each thread packs a few columns at a time into its cache. The result is that of
/// convolve() on the packed matrix, bit for bit. `bias` is empty, or has a value per output.
void multiply_unpacked(const Context& context, std::int64_t rows, const float* input, const FilterShape& shape,
                       const float* weights, WeightStrides strides, std::span<const float> bias, float* output);

}  // namespace qfuse::kernels
