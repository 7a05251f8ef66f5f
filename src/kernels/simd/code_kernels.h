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
  using Bytes = typename Base::Bytes;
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

  static void store_less(Words codes, std::uint8_t centre, std::byte* address) {
    Base::store(xsimd::bitwise_cast<std::uint8_t>(codes) - Bytes(centre), address, Bytes::size);
  }

  [[gnu::flatten]] static void widen(const CodeBlock& given, bool split, std::byte* weights, std::int32_t* initial) {
    by_bits(given.bits, [=, block = given]<int Bits>() {
      constexpr int kCentre = Bits == 8 ? 128 : 0;
      const std::ptrdiff_t stride = std::ptrdiff_t{block.columns} * 4, half = block.steps / 4 * stride;
      for (std::ptrdiff_t column = 0; column < block.columns; column += kWidth) {
        Words pair_sums(0);  // two of 16 bits, which hold blocks of up to 512 steps
        const std::uint32_t* words = block.words + column;
        for (std::byte *out = weights + column * 4, *end = out + half; out != end; words += block.columns) {
#pragma GCC unroll 4
          for (int shift = 0; shift < 8; shift += Bits, out += stride) {
            const Words codes = (Words::load_unaligned(words) >> shift) & Words(((1U << Bits) - 1) * 0x01010101);
            pair_sums += (codes & Words(0x00ff00ff)) + ((codes >> 8) & Words(0x00ff00ff));
            if (Bits == 8 && split) {
              const Words lesser = (codes >> 1) & Words(0x7f7f7f7f);
              store_less(codes - lesser, kCentre / 2, out);
              store_less(lesser, kCentre / 2, out + half);
            } else {
              store_less(codes, kCentre, out);
            }
          }
        }
        const Ints sums = xsimd::bitwise_cast<std::int32_t>((pair_sums & Words(0xffff)) + (pair_sums >> 16));
        ((Ints(kCentre * block.steps) - sums) << 7).store_unaligned(initial + column);
      }
    });
  }

  [[gnu::flatten]] static void add_sums(const CodeBlock& block, const BlockSums& given) {
    const BlockSums part = given;
    for (std::ptrdiff_t column = 0; column < block.columns; column += kWidth) {
      const Floats scales = Floats::load_unaligned(block.scales + column);
      const Floats zero_points = Floats::load_unaligned(block.zero_points + column) - (block.bits == 8 ? 128.0F : 0.0F);
      for (std::ptrdiff_t row = 0, at = column; row < part.rows; ++row, at += kSumsStride) {
        const Floats sums = xsimd::fnma(Floats(part.input_sums[row]), zero_points,
                                        xsimd::to_float(Ints::load_unaligned(part.sums + at)));
        xsimd::fma(sums, scales * part.input_scales[row], Floats::load_unaligned(part.totals + at))
            .store_unaligned(part.totals + at);
      }
    }
  }

  [[gnu::flatten]] static void quantize_block(const float* input, int count, std::byte* output, float* scale,
                                              float* sum) {
    // As integers, magnitudes keep their order, and NaN comes last.
    Ints peaks(0);
    for (std::ptrdiff_t i = 0; i < count; i += kWidth)
      peaks = xsimd::max(peaks, xsimd::bitwise_cast<std::int32_t>(xsimd::abs(Floats::load_unaligned(input + i))));
    const auto peak = __builtin_bit_cast(float, xsimd::reduce_max(peaks));
    const bool usable = peak >= kSmallestBlockPeak && peak < Base::kInfinity;
    Ints sums(0);
    for (std::ptrdiff_t i = 0; i < count; i += kWidth) {
      const Ints integers =
          usable ? xsimd::nearbyint_as_int(Floats::load_unaligned(input + i) * (127 / peak)) : Ints(0);
      Target::narrow(integers + 128, output + i);
      sums += integers;
    }
    *scale = peak < Base::kInfinity ? peak / 127 : __builtin_nanf("");
    *sum = static_cast<float>(xsimd::reduce_add(sums));
  }

  static constexpr CodeKernels kernels() { return {dequantize, multiply_row, widen, add_sums, quantize_block}; }
};

}  // namespace
}  // namespace qfuse::kernels
