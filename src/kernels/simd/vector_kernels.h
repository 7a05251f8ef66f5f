// The micro-kernels that xsimd can express, for any of its architectures.
//
// `Target` gives the xsimd `Arch`, the float tile's `kRows` and `kVectors`, and what xsimd lacks:
//   widen(bytes, is_signed), narrow(integers, bytes)   in registers; narrowing keeps each low byte
//   greater_or_second(a, b), lesser_or_second(a, b)    maximum and minimum that give b if either is NaN
//   Table(entries)(bytes)                              looks a register of bytes up in 256 entries
// and optionally a `Packer`, which rounds four vectors to bytes at once; load_part(address, bytes) and
// store_part(register, address, bytes), for multiples of `kPartBytes`, with
// narrow_part(integers, bytes, count) if that is 1; and stream(floats, address), with end_streams().
#pragma once

#include <xsimd/xsimd.hpp>

#include "kernels/simd/curves.h"
#include "kernels/simd/winograd_kernels.h"

namespace qfuse::kernels {
namespace {

template <class Target>
struct Simd {
  using Floats = xsimd::batch<float, typename Target::Arch>;
  using Ints = xsimd::batch<std::int32_t, typename Target::Arch>;
  using Bytes = xsimd::batch<std::uint8_t, typename Target::Arch>;
  static constexpr std::size_t kWidth = Floats::size;
  static constexpr std::ptrdiff_t kSumsRowBytes = std::ptrdiff_t{kSumsStride} * 4;
  static constexpr float kInfinity = __builtin_inff();

  /// Calls `step(index, lanes)` for each whole vector, then for the rest. The micro-kernels are flattened, so the
  /// checks on `lanes` in the loads and stores vanish from the main loop.
  template <std::size_t Width = kWidth, class Step>
  static void by_vectors(std::size_t count, Step step) {
    std::size_t index = 0;
    for (; index + Width <= count; index += Width) step(index, Width);
    if (index < count) step(index, count - index);
  }

  template <class Element>
  static constexpr bool kMasks = requires { requires sizeof(Element) >= Target::kPartBytes; };

  template <class Batch>
  static Batch load(const void* address, std::size_t lanes = Batch::size) {
    using Element = typename Batch::value_type;
    if (lanes == Batch::size) return Batch::load_unaligned(static_cast<const Element*>(address));
    if constexpr (kMasks<Element>)
      return xsimd::bitwise_cast<Element>(Ints(Target::load_part(address, lanes * sizeof(Element))));
    Element part[Batch::size] = {};
    __builtin_memcpy(part, address, lanes * sizeof(Element));
    return Batch::load_unaligned(part);
  }

  template <class Batch>
  static void store(Batch values, void* address, std::size_t lanes) {
    using Element = typename Batch::value_type;
    if (lanes == Batch::size) return values.store_unaligned(static_cast<Element*>(address));
    if constexpr (kMasks<Element>)
      return Target::store_part(xsimd::bitwise_cast<std::int32_t>(values), address, lanes * sizeof(Element));
    Element part[Batch::size];
    values.store_unaligned(part);
    __builtin_memcpy(address, part, lanes * sizeof(Element));
  }

  static Ints load_bytes(const std::byte* address, bool is_signed, std::size_t lanes) {
    if (lanes == kWidth) return Target::widen(address, is_signed);
    std::uint8_t part[Bytes::size];
    load<Bytes>(address, lanes).store_unaligned(part);
    return Target::widen(reinterpret_cast<const std::byte*>(part), is_signed);
  }

  static void store_bytes(Ints values, std::byte* address, std::size_t lanes) {
    if (lanes == kWidth) return Target::narrow(values, address);
    if constexpr (kMasks<std::byte>) return Target::narrow_part(values, address, lanes);
    std::byte part[kWidth];
    Target::narrow(values, part);
    __builtin_memcpy(address, part, lanes);
  }

  /// Clamps first, because the conversion does not saturate. NaN gives the minimum.
  static void store_rounded(Floats values, ByteRounding rounding, std::byte* address, std::size_t lanes) {
    const Floats low(static_cast<float>(rounding.min - rounding.zero_point));
    const Floats high(static_cast<float>(rounding.max - rounding.zero_point));
    const Floats clamped = Target::lesser_or_second(Target::greater_or_second(values, low), high);
    store_bytes(xsimd::nearbyint_as_int(clamped) + rounding.zero_point, address, lanes);
  }

  /// Rounds `compute(index, lanes)` for `count` values. `guess(index, values)` may give four vectors more cheaply, and
  /// says whether they round the same.
  template <class Compute, class Guess>
  static void round_all(std::size_t count, ByteRounding rounding, std::byte* output, Compute compute, Guess guess) {
    std::size_t done = 0;
    if constexpr (requires { typename Target::Packer; }) {
      const typename Target::Packer packer(rounding);
      for (; done + 4 * kWidth <= count; done += 4 * kWidth) {
        typename Target::Packer::Floats values[4];
        if (!guess(done, values)) {
#pragma GCC unroll 4
          for (std::size_t v = 0; v < 4; ++v) values[v] = packable(compute(done + v * kWidth, kWidth));
        }
        packer.store(values, output + done, 4 * kWidth);
      }
    }
    by_vectors(count - done, [=](std::size_t i, std::size_t lanes) {
      store_rounded(compute(done + i, lanes), rounding, output + done + i, lanes);
    });
  }

  /// Far enough beyond any byte, and still an integer.
  static Floats packable(Floats values) { return Target::lesser_or_second(Floats(1024.0F), values); }

  struct FloatTile {
    using Finish = FloatFinish<Target, Simd>;
    using Vector = typename Floats::register_type;
    static constexpr int kLanes = kWidth, kRows = Target::kRows, kVectors = Target::kVectors;
    static Vector accumulate(Vector sum, Vector input, Vector weights) {
      return xsimd::fma(Floats(input), Floats(weights), Floats(sum));
    }
  };
  struct FloatDense : FloatTile {
    static auto input(const std::byte* step, int /*vector*/) { return Floats(load_raw<float>(step)).data; }
  };
  struct FloatDepthwise : FloatTile {
    static auto input(const std::byte* channels, int vector) {
      return load<Floats>(channels + vector * sizeof(Floats)).data;
    }
  };

  /// Column by column, so that what belongs to a column is loaded once.
  template <std::size_t OutputSize, class ForColumn>
  static void finish_sums(const SumsBlock block, ForColumn for_column) {
    by_vectors(block.columns, [=](std::size_t column, std::size_t lanes) {
      const auto finish = for_column(column);
      const std::byte* sums = block.sums + column * 4;
      std::byte* output = block.output + column * OutputSize;
      for (std::ptrdiff_t row = 0; row < block.rows; ++row) {
        finish(sums + row * kSumsRowBytes, output + row * block.output_stride, lanes);
      }
    });
  }

  [[gnu::flatten]] static void requantize_sums(const SumsBlock& given, const float* multipliers,
                                               ByteRounding rounding) {
    const SumsBlock block = given;
    if constexpr (requires { typename Target::Packer; }) {
      constexpr int kVectors = Target::kVectors;
      if (block.columns == kVectors * kWidth) {
        const typename Target::Packer packer(rounding);
        for (std::ptrdiff_t row = 0; row < block.rows; ++row) {
          typename Target::Packer::Floats values[kVectors];
#pragma GCC unroll 4
          for (std::size_t v = 0; v < kVectors; ++v) {
            const Floats sums = xsimd::to_float(load<Ints>(block.sums + row * kSumsRowBytes + v * sizeof(Ints)));
            values[v] = packable(sums * load<Floats>(multipliers + v * kWidth));
          }
          packer.store(values, block.output + row * block.output_stride, kVectors * kWidth);
        }
        return;
      }
    }
    finish_sums<1>(block, [=](std::size_t column) {
      return [=, multiplier = load<Floats>(multipliers + column)](const std::byte* sums, std::byte* out,
                                                                  std::size_t lanes) {
        store_rounded(xsimd::to_float(load<Ints>(sums)) * multiplier, rounding, out, lanes);
      };
    });
  }

  [[gnu::flatten]] static void scale_sums(const SumsBlock& given, const float* row_factors, const float* multipliers,
                                          const float* bias) {
    const SumsBlock block = given;
    for (std::ptrdiff_t row = 0; row < block.rows; ++row) {
      const float factor = row_factors ? row_factors[row] : 1;
      by_vectors(block.columns, [=](std::size_t column, std::size_t lanes) {
        const Floats sums = xsimd::to_float(load<Ints>(block.sums + row * kSumsRowBytes + column * 4));
        store(sums * (load<Floats>(multipliers + column) * factor) + load<Floats>(bias + column),
              block.output + row * block.output_stride + column * 4, lanes);
      });
    }
  }

  [[gnu::flatten]] static void clamp_sums(const SumsBlock& block, float min, float max) {
    finish_sums<4>(block, [=](std::size_t /*column*/) {
      return [=](const std::byte* sums, std::byte* out, std::size_t lanes) {
        store<Floats>(Target::lesser_or_second(Floats(max), Target::greater_or_second(Floats(min), load<Floats>(sums))),
                      out, lanes);
      };
    });
  }

  [[gnu::flatten]] static void subtract_zero_points(std::byte* sums, int rows, int columns, const std::byte* row_sums,
                                                    const std::int32_t* zero_points) {
    for (std::ptrdiff_t row = 0; row < rows; ++row) {
      const Ints row_sum(load_raw<std::int32_t>(row_sums + row * kSumsRowBytes));
      for (std::ptrdiff_t column = 0; column < columns; column += kWidth) {
        std::byte* at = sums + row * kSumsRowBytes + column * 4;
        store(load<Ints>(at) - row_sum * load<Ints>(zero_points + column), at, kWidth);
      }
    }
  }

  [[gnu::flatten]] static void quantize(const float* input, std::size_t count, float scale, ByteRounding rounding,
                                        std::byte* output) {
    round_quotients(input, count, scale, rounding, output, [=](Floats x) { return x / Floats(scale); });
  }

  /// `divide` divides by `divisor`, in at most two roundings. That is slow, but its result lies between the products
  /// with two reciprocals, which nearly always round alike.
  template <class Divide>
  static void round_quotients(const float* input, std::size_t count, float divisor, ByteRounding rounding,
                              std::byte* output, Divide divide) {
    const bool has_reciprocal = divisor > 1e-30F && divisor < 1e30F;
    const Floats lesser(1 / divisor * (1 - 0x1p-21F)), greater(1 / divisor * (1 + 0x1p-21F));
    round_all(
        count, rounding, output,
        [=](std::size_t i, std::size_t lanes) { return divide(load<Floats>(input + i, lanes)); },
        [=](std::size_t i, auto& values) {
          Ints differences(0);
#pragma GCC unroll 4
          for (std::size_t v = 0; v < 4; ++v) {
            const auto real = load<Floats>(input + i + v * kWidth);
            const Floats low = packable(real * lesser);
            differences |= xsimd::nearbyint_as_int(low) ^ xsimd::nearbyint_as_int(real * greater);
            values[v] = low;
          }
          return has_reciprocal && xsimd::all(differences == Ints(0));
        });
  }

  [[gnu::flatten]] static void dequantize(const std::byte* input, bool is_signed, std::size_t count, float scale,
                                          std::int32_t zero_point, float* output) {
    by_vectors(count, [=](std::size_t i, std::size_t lanes) {
      store(xsimd::to_float(load_bytes(input + i, is_signed, lanes) - zero_point) * scale, output + i, lanes);
    });
  }

  template <class Combine>
  static void combine_bytes(const BytePair pair, ByteRounding rounding, Combine combine) {
    const auto run = [=](bool is_signed) {
      round_all(
          pair.count, rounding, pair.output,
          [=](std::size_t i, std::size_t lanes) {
            return combine(load_bytes(pair.a + i, is_signed, lanes), load_bytes(pair.b + i, is_signed, lanes));
          },
          [](std::size_t, auto&) { return false; });
    };
    pair.is_signed ? run(true) : run(false);
  }

  [[gnu::flatten]] static void add(const BytePair& pair, AddTerms terms, ByteRounding rounding) {
    combine_bytes(pair, rounding, [=](Ints a, Ints b) {
      return xsimd::fma(xsimd::to_float(a), Floats(terms.a_ratio),
                        xsimd::fma(xsimd::to_float(b), Floats(terms.b_ratio), Floats(terms.offset)));
    });
  }

  [[gnu::flatten]] static void mul(const BytePair& pair, MulTerms terms, ByteRounding rounding) {
    combine_bytes(pair, rounding, [=](Ints a, Ints b) {
      return xsimd::to_float(a - terms.a_zero_point) * xsimd::to_float(b - terms.b_zero_point) * terms.ratio;
    });
  }

  [[gnu::flatten]] static void look_up(const std::byte* input, std::size_t count, const std::byte* table,
                                       std::byte* output) {
    const typename Target::Table entries(table);
    by_vectors<Bytes::size>(count, [&](std::size_t i, std::size_t lanes) {
      store(Bytes(entries(load<Bytes>(input + i, lanes))), output + i, lanes);
    });
  }

  [[gnu::flatten]] static void map_floats(FloatFunction function, const float* input, std::size_t count,
                                          float* output) {
    const auto map = [=](auto apply) {
      by_vectors(count, [=](std::size_t i, std::size_t lanes) {
        store(apply(load<Floats>(input + i, lanes)), output + i, lanes);
      });
    };
    switch (function) {
      case FloatFunction::exp: return map([](Floats x) { return xsimd::exp(x); });
      case FloatFunction::sigmoid: return map([](Floats x) { return 1.0F / (1.0F + xsimd::exp(-x)); });
      case FloatFunction::tanh: return map([](Floats x) { return xsimd::tanh(x); });
      case FloatFunction::erf: return map([](Floats x) { return xsimd::erf(x); });
      case FloatFunction::gelu: return map([](Floats x) { return gelu(x); });
      case FloatFunction::gelu_tanh: return map([](Floats x) { return gelu_tanh(x); });
      case FloatFunction::silu: return map([](Floats x) { return x * logistic(x); });
    }
  }

  [[gnu::flatten]] static void widen_bounds(const float* input, std::size_t count, float* min, float* max) {
    Floats low(*min), high(*max);
    // Plain extremes serve unless they meet an infinity. They pass over NaN by the order of their operands.
    const std::size_t whole = count / (4 * kWidth) * (4 * kWidth);
    Floats lows[] = {low, low, low, low}, highs[] = {high, high, high, high};
    for (std::size_t i = 0; i < whole; i += 4 * kWidth) {
#pragma GCC unroll 4
      for (std::size_t v = 0; v < 4; ++v) {
        lows[v] = Target::lesser_or_second(load<Floats>(input + i + v * kWidth), lows[v]);
        highs[v] = Target::greater_or_second(load<Floats>(input + i + v * kWidth), highs[v]);
      }
    }
    lows[0] = xsimd::min(xsimd::min(lows[0], lows[1]), xsimd::min(lows[2], lows[3]));
    highs[0] = xsimd::max(xsimd::max(highs[0], highs[1]), xsimd::max(highs[2], highs[3]));
    if (xsimd::all((lows[0] > -kInfinity) & (highs[0] < kInfinity))) {
      low = lows[0];
      high = highs[0];
      input += whole;
      count -= whole;
    }
    const Floats indices = xsimd::to_float(load<Ints>(kLaneIndices));
    by_vectors(count, [&](std::size_t i, std::size_t lanes) {
      const Floats values = load<Floats>(input + i, lanes);
      const auto counts = (xsimd::abs(values) < kInfinity) & (indices < static_cast<float>(lanes));
      low = xsimd::select(counts, xsimd::min(low, values), low);
      high = xsimd::select(counts, xsimd::max(high, values), high);
    });
    *min = xsimd::reduce_min(low);
    *max = xsimd::reduce_max(high);
  }
  static constexpr std::int32_t kLaneIndices[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};

  /// Folds the taps of each window into `initial`, and hands the result to `finish(result, row, output, lanes)`.
  /// `fold(result, tap, lanes)` reads whole vectors wherever the memory goes on.
  template <class Element, class Batch, class Fold, class Finish>
  static void pool(const PoolBlock block, Batch initial, Fold fold, Finish finish) {
    const std::ptrdiff_t reach = block.taps[block.tap_count - 1] + Batch::size * sizeof(Element);
    for (int row = 0; row < block.row_count; ++row) {
      by_vectors<Batch::size>(block.channels, [=](std::size_t channel, std::size_t lanes) {
        const std::byte* window = block.rows[row] + channel * sizeof(Element);
        Batch result = initial;
        if (lanes == Batch::size || block.readable_end - window >= reach) {
          for (std::size_t tap = 0; tap < block.tap_count; ++tap)
            result = fold(result, window + block.taps[tap], Batch::size);
        } else {
          for (std::size_t tap = 0; tap < block.tap_count; ++tap)
            result = fold(result, window + block.taps[tap], lanes);
        }
        // What passes a window's channels is overwritten by the windows that follow.
        const std::size_t at = row * block.channels + channel;
        const bool has_room = at + Batch::size <= block.row_count * block.channels;
        finish(result, row, block.output + at * sizeof(Element), has_room ? Batch::size : lanes);
      });
    }
  }

  template <class Element>
  static void max_pool(const PoolBlock& block, Element lowest) {
    using Batch = xsimd::batch<Element, typename Target::Arch>;
    pool<Element>(
        block, Batch(lowest),
        [](Batch best, const std::byte* tap, std::size_t lanes) { return xsimd::max(best, load<Batch>(tap, lanes)); },
        [](Batch best, int /*row*/, std::byte* output, std::size_t lanes) { store(best, output, lanes); });
  }

  [[gnu::flatten]] static void max_pool_bytes(const PoolBlock& block, bool is_signed) {
    is_signed ? max_pool<std::int8_t>(block, -128) : max_pool<std::uint8_t>(block, 0);
  }

  [[gnu::flatten]] static void max_pool_floats(const PoolBlock& block) { max_pool<float>(block, -kInfinity); }

  [[gnu::flatten]] static void average_pool_bytes(const PoolBlock& block, bool is_signed, std::int32_t offset,
                                                  const float* multipliers, ByteRounding rounding) {
    pool<std::byte>(
        block, Ints(offset),
        [=](Ints sum, const std::byte* tap, std::size_t lanes) { return sum + load_bytes(tap, is_signed, lanes); },
        [=](Ints sum, int row, std::byte* output, std::size_t lanes) {
          store_rounded(xsimd::to_float(sum) * multipliers[row], rounding, output, lanes);
        });
  }

  [[gnu::flatten]] static void average_pool_floats(const PoolBlock& block, const float* multipliers) {
    pool<float>(
        block, Floats(0.0F),
        [](Floats sum, const std::byte* tap, std::size_t lanes) { return sum + load<Floats>(tap, lanes); },
        [=](Floats sum, int row, std::byte* output, std::size_t lanes) {
          store(sum * multipliers[row], output, lanes);
        });
  }

  static constexpr VectorKernels kernels(RowKernels rows, CodeKernels codes, ImageKernels images,
                                         AttentionKernels attention, void (*run_chain)(const ChainBlock&)) {
    using Transformed = WinogradFloats<FloatTile>;
    constexpr float kStepCycles = 0.5F;
    return {.float_dense = tile_kernel<FloatDense>(),
            .float_depthwise = tile_kernel<FloatDepthwise>(),
            .requantize_sums = requantize_sums,
            .scale_sums = scale_sums,
            .clamp_sums = clamp_sums,
            .subtract_zero_points = subtract_zero_points,
            .quantize = quantize,
            .dequantize = dequantize,
            .add = add,
            .mul = mul,
            .look_up = look_up,
            .map_floats = map_floats,
            .widen_bounds = widen_bounds,
            .max_pool_bytes = max_pool_bytes,
            .max_pool_floats = max_pool_floats,
            .average_pool_bytes = average_pool_bytes,
            .average_pool_floats = average_pool_floats,
            .rows = rows,
            .codes = codes,
            .images = images,
            .attention = attention,
            .run_chain = run_chain,
            .float_winograd = {transform_input<Transformed>, transform_output<Transformed>, tile_kernel<FloatDense>(),
                               kStepCycles, kStepCycles}};
  }
};

}  // namespace
}  // namespace qfuse::kernels
