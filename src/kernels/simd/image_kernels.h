// The micro-kernels on channels-last images of floats, for any target of vector_kernels.h.
#pragma once

#include "kernels/simd/vector_kernels.h"

namespace qfuse::kernels {
namespace {

template <class Target>
struct SimdImages {
  using Base = Simd<Target>;
  using Floats = typename Base::Floats;
  static constexpr std::size_t kWidth = Base::kWidth;

  static Floats load(const float* address, std::size_t lanes = kWidth) {
    return Base::template load<Floats>(address, lanes);
  }

  /// A stretch of rows at a time, so that the vectors of a row find it in the cache.
  template <class Fold>
  static void fold_columns_by(const ColumnBlock block, float start, float factor, Fold fold) {
    constexpr std::ptrdiff_t kParts = ColumnBlock::kPartialSums, kStretch = 16 * kParts;
    Floats kept[kSumsStride / kWidth][kParts];
    for (std::ptrdiff_t first = 0; first < block.rows; first += kStretch) {
      const std::ptrdiff_t end = block.rows - first < kStretch ? block.rows : first + kStretch;
      Base::by_vectors(block.columns, [&](std::size_t column, std::size_t lanes) {
        Floats parts[kParts];
#pragma GCC unroll 4
        for (std::ptrdiff_t i = 0; i < kParts; ++i) parts[i] = first == 0 ? Floats(start) : kept[column / kWidth][i];
        for (std::ptrdiff_t row = first; row < end; row += kParts) {
#pragma GCC unroll 4
          for (std::ptrdiff_t i = 0; i < kParts; ++i) {
            if (row + i < end) parts[i] = fold(parts[i], load(block.input + (row + i) * block.stride + column, lanes));
          }
        }
#pragma GCC unroll 4
        for (std::ptrdiff_t i = 0; i < kParts; ++i) kept[column / kWidth][i] = parts[i];
        if (end == block.rows)
          Base::store(fold(fold(parts[0], parts[1]), fold(parts[2], parts[3])) * factor, block.output + column, lanes);
      });
    }
  }

  [[gnu::flatten]] static void fold_columns(const ColumnBlock& block) {
    if (block.takes_maximum)
      return fold_columns_by(block, -Base::kInfinity, 1, [](Floats best, Floats x) { return xsimd::max(best, x); });
    fold_columns_by(block, 0, block.factor, [](Floats sum, Floats x) { return sum + x; });
  }

  [[gnu::flatten]] static void blend(const float* input, std::size_t length, const Blend* blends, std::size_t count,
                                     float* output) {
    for (std::size_t index = 0; index < count; ++index, output += length) {
      const Blend each = blends[index];
      const float *const first = input + each.first * length, *const second = input + each.second * length;
      Base::by_vectors(length, [=](std::size_t i, std::size_t lanes) {
        Base::store(load(first + i, lanes) * each.first_share + load(second + i, lanes) * each.second_share, output + i,
                    lanes);
      });
    }
  }

  /// Or GCC loads the value again for each instruction that takes it.
  static Floats in_register(Floats value) {
#if defined(__x86_64__) && !defined(QFUSE_EMULATE_X86)
    asm("" : "+v"(value.data));
#endif
    return value;
  }

  /// Each pixel of a line is loaded once, and serves every window that it lies in.
  template <int Width, int Stride, bool AtEdge>
  [[gnu::flatten, gnu::noinline]] static void convolve_windows(const DepthwiseBlock& given) {
    constexpr int kPixels = DepthwiseBlock::kPixels, kReach = (kPixels - 1) * Stride + Width;
    const DepthwiseBlock block = given;
    Base::by_vectors(block.channels, [=](std::size_t channel, std::size_t lanes) {
      Floats sums[kPixels];
#pragma GCC unroll 8
      for (Floats& sum : sums) sum = load(block.bias + channel);
      const float* taps = block.weights + channel;
      for (std::ptrdiff_t line = 0; line < block.lines; ++line) {
        Floats weights[Width];
#pragma GCC unroll 5
        for (int tap = 0; tap < Width; ++tap, taps += block.weight_stride) weights[tap] = load(taps);
        std::ptrdiff_t at = block.offset + line * block.line_stride + channel;
#pragma GCC unroll 19
        for (int i = 0; i < kReach; ++i, at += block.pixel_stride) {
          if (AtEdge && (block.on_image >> i & 1) == 0) continue;
          const Floats x = in_register(load(block.image + at, lanes));
#pragma GCC unroll 5
          for (int tap = 0; tap < Width; ++tap) {
            if (i >= tap && (i - tap) % Stride == 0 && (i - tap) / Stride < kPixels)
              sums[(i - tap) / Stride] = xsimd::fma(x, weights[tap], sums[(i - tap) / Stride]);
          }
        }
      }
#pragma GCC unroll 8
      for (int pixel = 0; pixel < kPixels; ++pixel) {
        if (AtEdge && pixel == block.pixels) break;
        const Floats clamped =
            Target::lesser_or_second(Floats(block.max), Target::greater_or_second(Floats(block.min), sums[pixel]));
        Base::store(clamped, block.output + pixel * block.output_stride + channel, lanes);
      }
    });
  }

  template <int Width, int Stride>
  static void depthwise_of(const DepthwiseBlock& block) {
    constexpr std::uint32_t kAll = (1U << ((DepthwiseBlock::kPixels - 1) * Stride + Width)) - 1;
    const bool inside = (block.on_image & kAll) == kAll && block.pixels == DepthwiseBlock::kPixels;
    inside ? convolve_windows<Width, Stride, false>(block) : convolve_windows<Width, Stride, true>(block);
  }

  static void depthwise(const DepthwiseBlock& block) {
    if (block.width == 3) return block.stride == 1 ? depthwise_of<3, 1>(block) : depthwise_of<3, 2>(block);
    block.stride == 1 ? depthwise_of<5, 1>(block) : depthwise_of<5, 2>(block);
  }

  static constexpr ImageKernels kernels() { return {fold_columns, blend, depthwise}; }
};

}  // namespace
}  // namespace qfuse::kernels
