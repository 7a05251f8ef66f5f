// The transforms of winograd.h, in the compiler's own vector types.
#pragma once

#include "kernels/simd/finish.h"

namespace qfuse::kernels {
namespace {

/// Multiplies six values by the input matrix.
template <class Vector>
[[gnu::always_inline]] inline void spread(Vector (&d)[6]) {
  const Vector outer = d[4] - d[2], inner = d[3] - d[1], even = d[4] - d[2] * 4, odd = d[3] - d[1] * 4;
  d[0] = (d[0] - d[2]) * 4 + outer;
  d[5] = d[5] - d[3] - inner * 4;
  d[1] = even + odd;
  d[2] = even - odd;
  d[3] = outer + inner * 2;
  d[4] = outer - inner * 2;
}

/// Multiplies six values by the output matrix, and leaves the results in the first four.
template <class Vector>
[[gnu::always_inline]] inline void gather(Vector (&m)[6]) {
  const Vector near_sum = m[1] + m[2], near_gap = m[1] - m[2], far_sum = m[3] + m[4], far_gap = (m[3] - m[4]) * 2;
  m[0] += near_sum + far_sum;
  m[1] = near_gap + far_gap;
  m[2] = near_sum + far_sum * 4;
  m[3] = near_gap + (far_gap + m[5]) * 4;
}

/// `Numbers::load(pixel)` gives a vector whose elements are `kGrowth` times as wide as the pixel's.
template <class Numbers>
void transform_input(const std::byte* pixels, std::ptrdiff_t line_stride, int channels, std::byte* output,
                     std::ptrdiff_t position_stride) {
  using Vector = decltype(Numbers::load(pixels));
  for (std::ptrdiff_t first = 0; first < channels; first += sizeof(Vector) / Numbers::kGrowth) {
    Vector lines[6][6];
    for (std::ptrdiff_t y = 0; y < 6; ++y) {
#pragma GCC unroll 6
      for (std::ptrdiff_t x = 0; x < 6; ++x)
        lines[y][x] = Numbers::load(pixels + y * line_stride + x * channels + first);
      spread(lines[y]);
    }
    for (std::ptrdiff_t x = 0; x < 6; ++x) {
      Vector column[] = {lines[0][x], lines[1][x], lines[2][x], lines[3][x], lines[4][x], lines[5][x]};
      spread(column);
#pragma GCC unroll 6
      for (std::ptrdiff_t y = 0; y < 6; ++y)
        store_vector(output + (y * 6 + x) * position_stride + first * Numbers::kGrowth, 0, column[y]);
    }
  }
}

/// A `Numbers` divides a `Sums` by the factor that the transforms have left in it.
template <class Numbers>
void transform_output(const std::byte* products, std::ptrdiff_t position_stride, int vectors,
                      const std::int32_t* initial, std::byte* sums) {
  using Sums = typename Numbers::Sums;
  for (int v = 0; v < vectors; ++v) {
    Sums lines[6][6];
#pragma GCC unroll 6
    for (std::ptrdiff_t y = 0; y < 6; ++y) {
#pragma GCC unroll 6
      for (std::ptrdiff_t x = 0; x < 6; ++x)
        lines[y][x] = load_vector<Sums>(products + (y * 6 + x) * position_stride, v);
      gather(lines[y]);
    }
    const auto start = load_vector<Sums>(initial, v);
    const Numbers divide;
#pragma GCC unroll 4
    for (std::ptrdiff_t x = 0; x < 4; ++x) {
      Sums column[] = {lines[0][x], lines[1][x], lines[2][x], lines[3][x], lines[4][x], lines[5][x]};
      gather(column);
#pragma GCC unroll 4
      for (std::ptrdiff_t y = 0; y < 4; ++y)
        store_vector(sums + (y * 4 + x) * kSumsStride * 4, v, divide(column[y]) + start);
    }
  }
}

template <class Tile>
struct WinogradFloats {
  using Sums = typename Tile::Vector;
  static constexpr int kGrowth = 1;
  static Sums load(const std::byte* pixel) { return load_vector<Sums>(pixel, 0); }
  Sums operator()(Sums sums) const { return sums * (1.0F / 576); }
};

}  // namespace
}  // namespace qfuse::kernels
