// The micro-kernels on weights of a few bits, for any target of vector_kernels.h.
#pragma once

#include "kernels/simd/vector_kernels.h"

namespace qfuse::kernels {
namespace {

template <class Target>
struct SimdCodes {
  using Base = Simd<Target>;
  using Floats = typename Base::Floats;
  using Ints = typename Base::Ints;
  using Words = xsimd::batch<std::uint32_t, typename Target::Arch>;
  static constexpr std::ptrdiff_t kWidth = Base::kWidth, kVectors = Target::kVectors;

  template <class Work>
  static void by_bits(int bits, Work work) {
    if (bits == 2) return work.template operator()<2>();
    if (bits == 4) return work.template operator()<4>();
    work.template operator()<8>();
  }

  /// The codes at bit `shift`, less their zero points. Converting them in place saves the shift, and loses nothing.
  template <int Bits>
  static Floats centred(Words words, int shift, Floats zero_points) {
    const auto to_float = [](Words codes) { return xsimd::to_float(xsimd::bitwise_cast<std::int32_t>(codes)); };
    if (shift + Bits == 32) return to_float(words >> shift) - zero_points;  // in place, the top bit would be a sign
    const Floats unit(1.0F / static_cast<float>(1U << shift));
    return xsimd::fms(to_float(words & Words(((1U << Bits) - 1) << shift)), unit, zero_points);
  }

  /// Calls `use(step, vector, weights)` for each step of `Vectors` vectors, from `column` on.
  template <int Bits, std::ptrdiff_t Vectors, class Use>
  static void for_each_weight(const CodeBlock block, std::ptrdiff_t column, Use use) {
    constexpr int kPerWord = 32 / Bits;
    Floats scales[Vectors], zero_points[Vectors];
    for (std::ptrdiff_t v = 0; v < Vectors; ++v) {
      scales[v] = Floats::load_unaligned(block.scales + column + v * kWidth);
      zero_points[v] = Floats::load_unaligned(block.zero_points + column + v * kWidth);
    }
    const std::uint32_t* words = block.words + column;
    for (std::ptrdiff_t first = 0; first < block.steps; first += kPerWord, words += block.columns) {
#pragma GCC unroll 16
      for (int step = 0; step < kPerWord; ++step) {
        if (first + step == block.steps) return;
#pragma GCC unroll 4
        for (std::ptrdiff_t v = 0; v < Vectors; ++v) {
          const Words word = Words::load_unaligned(words + v * kWidth);
          use(first + step, v, centred<Bits>(word, step % 4 * 8 + step / 4 * Bits, zero_points[v]) * scales[v]);
        }
      }
    }
  }

  [[gnu::flatten]] static void dequantize(const CodeBlock& block, float* weights) {
    const std::size_t size = std::size_t{1} * block.steps * block.columns * block.bits / 8;
    for (std::size_t line = 0; line < size; line += 64) prefetch(block.words, size + line);  // the next codes
    by_bits(block.bits, [=]<int Bits>() {
      for (std::ptrdiff_t column = 0; column < block.columns; column += kWidth) {
        for_each_weight<Bits, 1>(block, column, [=](std::ptrdiff_t step, std::ptrdiff_t /*vector*/, Floats values) {
          values.store_unaligned(weights + step * block.columns + column);
        });
      }
    });
  }

  /// Each weight is used once, so without the prefetches this would wait for memory.
  [[gnu::flatten]] static void multiply_row(const CodeBlock& block, const float* input, float* sums) {
    by_bits(block.bits, [=]<int Bits>() {
      constexpr int kPerWord = 32 / Bits;
      Floats totals[kVectors];
      for (std::ptrdiff_t v = 0; v < kVectors; ++v) {
        totals[v] = Floats::load_unaligned(sums + v * kWidth);
        prefetch(block.scales + v * kWidth, kAheadBytes / 4);
        prefetch(block.zero_points + v * kWidth, kAheadBytes / 4);
      }
      for_each_weight<Bits, kVectors>(block, 0, [&](std::ptrdiff_t step, std::ptrdiff_t v, Floats values) {
        if (step % kPerWord == v) prefetch(block.words + (step / kPerWord * kVectors + v) * kWidth, kAheadBytes);
        totals[v] = xsimd::fma(Floats(input[step]), values, totals[v]);
      });
      for (std::ptrdiff_t v = 0; v < kVectors; ++v) totals[v].store_unaligned(sums + v * kWidth);
    });
  }

  /// In three loops, so that one block's reductions need not wait for the last one's.
  [[gnu::flatten]] static void round_blocks(const float* input, int block_size, int blocks, RoundedSlice& output) {
    alignas(64) float factors[RoundedSlice::kMostBlocks] = {};
    for (std::ptrdiff_t block = 0; block < blocks; ++block) {
      // As integers, magnitudes keep their order, and NaN comes last.
      Ints peaks(0);
      for (std::ptrdiff_t i = block * block_size; i < (block + 1) * block_size; i += kWidth)
        peaks = xsimd::max(peaks, xsimd::bitwise_cast<std::int32_t>(xsimd::abs(Floats::load_unaligned(input + i))));
      factors[block] = __builtin_bit_cast(float, xsimd::reduce_max(peaks));
    }
    for (std::ptrdiff_t first = 0; first < blocks; first += kWidth) {
      const Floats peaks = Floats::load_aligned(factors + first);
      const auto is_finite = peaks < Base::kInfinity;
      xsimd::select(is_finite, peaks / 127.0F, Floats(__builtin_nanf(""))).store_unaligned(output.scales + first);
      xsimd::select(is_finite & (peaks >= kSmallestBlockPeak), 127.0F / peaks, Floats(0.0F))
          .store_aligned(factors + first);
    }
    for (std::ptrdiff_t block = 0; block < blocks; ++block) {
      Ints sums(0);
      for (std::ptrdiff_t i = block * block_size; i < (block + 1) * block_size; i += kWidth) {
        const Ints integers =
            factors[block] == 0 ? Ints(0) : xsimd::nearbyint_as_int(Floats::load_unaligned(input + i) * factors[block]);
        Target::narrow(integers, reinterpret_cast<std::byte*>(output.values + i));
        sums -= integers;
      }
      output.negated_sums[block] = xsimd::reduce_add(sums);
    }
  }

  static constexpr CodeKernels kernels() { return {dequantize, multiply_row, round_blocks}; }
};

}  // namespace
}  // namespace qfuse::kernels
