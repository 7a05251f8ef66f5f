// The optional micro-kernels of IntegerTiles, in the compiler's own vector types.
//
// `Ops` is that of tile.h, and also gives `Unsigned` and `Shorts` (the register as uint32 and int16 lanes),
// widen(bytes, vector), widen_to_shorts(bytes), broadcast(step) and fma(a, b, c).
#pragma once

#include "kernels/simd/finish.h"

namespace qfuse::kernels {
namespace {

/// The tile of a depthwise filter on bundles: each lane multiplies its own input.
template <class Ops>
struct OnBundles : Ops {
  static auto input(const std::byte* channels, int vector) {
    return load_vector<typename Ops::Vector>(channels, vector);
  }
};

template <class Ops>
void interleave_two(const LineBundle& given) {
  const LineBundle bundle = given;
  const std::int32_t flip = bundle.flip_sign ? 0x00800080 : 0;
  for (std::ptrdiff_t pixel = 0, at = 0; pixel < bundle.pixels; ++pixel, at += bundle.pixel_stride) {
#pragma GCC unroll 4
    for (int v = 0; v < Ops::kVectors; ++v) {
      if (v == bundle.vectors) break;
      store_vector(bundle.output + pixel * bundle.output_stride, v,
                   (Ops::widen(bundle.lines[0] + at, v) | Ops::widen(bundle.lines[1] + at, v) << 16) ^ flip);
    }
  }
}

/// Multiplies six values by the input matrix of winograd.h.
template <class Shorts>
[[gnu::always_inline]] inline void spread(Shorts (&d)[6]) {
  const Shorts outer = d[4] - d[2], inner = d[3] - d[1], even = d[4] - d[2] * 4, odd = d[3] - d[1] * 4;
  d[0] = (d[0] - d[2]) * 4 + outer;
  d[5] = d[5] - d[3] - inner * 4;
  d[1] = even + odd;
  d[2] = even - odd;
  d[3] = outer + inner * 2;
  d[4] = outer - inner * 2;
}

/// Multiplies six values by the output matrix, and leaves the results in the first four.
template <class Unsigned>
[[gnu::always_inline]] inline void gather(Unsigned (&m)[6]) {
  const Unsigned near_sum = m[1] + m[2], near_gap = m[1] - m[2], far_sum = m[3] + m[4], far_gap = (m[3] - m[4]) * 2;
  m[0] += near_sum + far_sum;
  m[1] = near_gap + far_gap;
  m[2] = near_sum + far_sum * 4;
  m[3] = near_gap + (far_gap + m[5]) * 4;
}

template <class Ops>
void transform_input(const std::byte* pixels, std::ptrdiff_t line_stride, int channels, std::byte* output,
                     std::ptrdiff_t position_stride) {
  using Shorts = typename Ops::Shorts;
  for (std::ptrdiff_t first = 0; first < channels; first += 2 * Ops::kLanes) {
    Shorts lines[6][6];
    for (std::ptrdiff_t y = 0; y < 6; ++y) {
#pragma GCC unroll 6
      for (std::ptrdiff_t x = 0; x < 6; ++x)
        lines[y][x] = Ops::widen_to_shorts(pixels + y * line_stride + x * channels + first);
      spread(lines[y]);
    }
    for (std::ptrdiff_t x = 0; x < 6; ++x) {
      Shorts column[] = {lines[0][x], lines[1][x], lines[2][x], lines[3][x], lines[4][x], lines[5][x]};
      spread(column);
#pragma GCC unroll 6
      for (std::ptrdiff_t y = 0; y < 6; ++y)
        store_vector(output + (y * 6 + x) * position_stride + first * 2, 0, column[y]);
    }
  }
}

template <class Ops>
void transform_output(const std::byte* products, std::ptrdiff_t position_stride, int vectors,
                      const std::int32_t* initial, std::byte* sums) {
  using Unsigned = typename Ops::Unsigned;
  constexpr std::uint32_t kInverseOfNine = 0x38e38e39;  // modulo 2^32
  for (int v = 0; v < vectors; ++v) {
    Unsigned lines[6][6];
#pragma GCC unroll 6
    for (std::ptrdiff_t y = 0; y < 6; ++y) {
#pragma GCC unroll 6
      for (std::ptrdiff_t x = 0; x < 6; ++x)
        lines[y][x] = load_vector<Unsigned>(products + (y * 6 + x) * position_stride, v);
      gather(lines[y]);
    }
    const auto start = load_vector<Unsigned>(initial, v);
    Unsigned inverse = Unsigned{} + kInverseOfNine;
    asm("" : "+m"(inverse));  // or GCC multiplies by a dozen shifts and additions
#pragma GCC unroll 4
    for (std::ptrdiff_t x = 0; x < 4; ++x) {
      Unsigned column[] = {lines[0][x], lines[1][x], lines[2][x], lines[3][x], lines[4][x], lines[5][x]};
      gather(column);
#pragma GCC unroll 4
      for (std::ptrdiff_t y = 0; y < 4; ++y) {
        const auto sum = __builtin_bit_cast(typename Ops::Vector, column[y] * inverse) >> 6;
        store_vector(sums + (y * 4 + x) * kSumsStride * 4, v, __builtin_bit_cast(Unsigned, sum) + start);
      }
    }
  }
}

/// Hides a base's `Finish`, for a tile that only ever gives sums.
template <class Ops>
struct SumsOnly {
  using Vector = typename Ops::Vector;
  static constexpr int kLanes = Ops::kLanes, kRows = Ops::kRows, kVectors = Ops::kVectors;
  static Vector input(const std::byte* step, int /*vector*/) { return Ops::broadcast(step); }
  static Vector accumulate(Vector sum, Vector input, Vector weights) { return Ops::accumulate(sum, input, weights); }
};

/// `Words` accumulates pairs of int16.
template <class Words>
constexpr WinogradKernels winograd_kernels(float step_cycles, float dense_step_cycles) {
  return {transform_input<Words>, transform_output<Words>, tile_kernel<SumsOnly<Words>>(), step_cycles,
          dense_step_cycles};
}

template <class Words>
constexpr BundleKernels bundles_of_two() {
  return {2, interleave_two<Words>, tile_kernel<OnBundles<Words>>()};
}

}  // namespace
}  // namespace qfuse::kernels
