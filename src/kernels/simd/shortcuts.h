// The optional micro-kernels of IntegerTiles, in the compiler's own vector types.
//
// `Ops` is that of tile.h, and also gives `Unsigned` and `Shorts` (the register as uint32 and int16 lanes),
// widen(bytes, vector), widen_to_shorts(bytes), broadcast(step) and fma(a, b, c).
#pragma once

#include "kernels/simd/winograd_kernels.h"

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

template <class Ops>
struct WinogradIntegers {
  using Sums = typename Ops::Unsigned;
  static constexpr int kGrowth = 2;
  static constexpr std::uint32_t kInverseOfNine = 0x38e38e39;  // modulo 2^32

  static typename Ops::Shorts load(const std::byte* pixel) { return Ops::widen_to_shorts(pixel); }

  WinogradIntegers() { asm("" : "+m"(inverse)); }  // or GCC multiplies by a dozen shifts and additions
  Sums operator()(Sums sums) const {
    return __builtin_bit_cast(Sums, __builtin_bit_cast(typename Ops::Vector, sums * inverse) >> 6);
  }

  Sums inverse = Sums{} + kInverseOfNine;
};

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
  return {transform_input<WinogradIntegers<Words>>, transform_output<WinogradIntegers<Words>>,
          tile_kernel<SumsOnly<Words>>(), step_cycles, dense_step_cycles};
}

template <class Words>
constexpr BundleKernels bundles_of_two() {
  return {2, interleave_two<Words>, tile_kernel<OnBundles<Words>>()};
}

}  // namespace
}  // namespace qfuse::kernels
