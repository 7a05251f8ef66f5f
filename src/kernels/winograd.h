// 3 by 3 convolution with a quarter of the multiplications: Winograd's F(4x4, 3x3).
//
// Along each axis, six inputs d and three weights g give four outputs as 24 y = A ((G g) * (B d)):
//
//       4  0 -5  0  1  0          6  0  0
//       0 -4 -4  1  1  0         -4 -4 -4          1  1  1  1  1  0
//   B = 0  4 -4 -1  1  0     G = -4  4 -4      A = 0  1 -1  2 -2  0
//       0 -2 -1  2  1  0          1  2  4          0  1  1  4  4  0
//       0  2 -1 -2  1  0          1 -2  4          0  1 -1  8 -8  4
//       0  4  0 -5  0  1          0  0  6
//
// In two axes, B makes at most 100 * 255 of a uint8 and G at most 144 * 128 of an int8, so both fit int16. All that
// follows may wrap, and gives 576 y modulo 2^32. The 9 in 576 has an inverse there, and the 64 costs six bits. So the
// result is exact if no sum can reach 2^25, which is checked on the weights. Floats take the same matrices.
#pragma once

#include "kernels/results.h"

namespace qfuse::kernels {

struct WinogradFilter {
  WinogradKernels microkernels;
  std::int64_t steps;                       // input channels, or pairs of them on integers
  std::vector<PackedFilter::Panel> panels;  // a panel's weights are [position][step][column]
  std::shared_ptr<std::byte> weights;
  std::size_t weight_bytes = 0;
};

/// Whether the method applies and should be faster. Its weights are several times as large, so small images lose.
bool winograd_pays(const WinogradKernels& microkernels, std::int64_t input_size, const FilterShape& shape,
                   const Window& window);

/// Null if the result could be inexact.
std::shared_ptr<const WinogradFilter> pack_winograd(const Isa& isa, const FilterShape& shape,
                                                    const ByteWeights& weights);

std::shared_ptr<const WinogradFilter> pack_winograd(const Context& context, const FilterShape& shape,
                                                    const float* weights, WeightStrides strides);

void convolve_winograd(Context& context, const Window& window, PaddedImage::Source source, const WinogradFilter& filter,
                       const Results& results);

}  // namespace qfuse::kernels
