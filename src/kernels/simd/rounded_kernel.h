// The product of rounded rows with a panel of codes, for any instruction set.
//
// `Ops` gives the types `Vector`, `Unsigned` and `Floats`, `kLanes`, the tile's size `kRows` by `kVectors`, and:
//   broadcast(step), widen(bytes, vector), times(bytes, numbers), fma(a, b, c)
//   accumulate(sum, codes, input)   of uint8 codes, or of int8 ones if it has `kSignsCodes`
// Where that adds neighbouring products in 16 bits, it also gives its two halves, pairs() and add_pairs().
#pragma once

#include "kernels/simd/finish.h"

namespace qfuse::kernels {
namespace {

template <class Ops>
struct RoundedTiles {
  using Vector = typename Ops::Vector;
  using Unsigned = typename Ops::Unsigned;
  using Floats = typename Ops::Floats;
  static constexpr int kVectors = Ops::kVectors, kSliceSteps = RoundedSlice::kSteps;
  static constexpr std::ptrdiff_t kLineBytes = kVectors * sizeof(Vector);  // one word of each column
  static constexpr bool kSaturates = requires(Vector vector) { Ops::pairs(vector, vector); };
  static constexpr bool kSignsCodes = requires { Ops::kSignsCodes; };

  static constexpr std::uint32_t low_bits(int count) { return ((1U << count) - 1) * 0x01010101; }

  /// The codes of four steps, for vector v. `quad` must be known when compiling.
  template <int Bits>
  [[gnu::always_inline]] static Vector codes_at(const std::byte* words, int quad, int v) {
    const int bit = quad * Bits, shift = bit % 8, here = shift + Bits > 8 ? 8 - shift : Bits;
    words += bit / 8 * kLineBytes;
    Unsigned codes = load_vector<Unsigned>(words, v) >> shift & low_bits(here);
    if (here < Bits) codes |= load_vector<Unsigned>(words + kLineBytes, v) << here & (low_bits(Bits - here) << here);
    return __builtin_bit_cast(Vector, codes);
  }

  /// Calls `use(row, vector, codes, input)` for `Quads` times four steps.
  template <int Rows, int Quads, class Codes, class Use>
  [[gnu::always_inline]] static void for_each_product(const std::byte* input, int first_quad, Codes codes_of, Use use) {
#pragma GCC unroll 8
    for (int quad = first_quad; quad < first_quad + Quads; ++quad) {
      Vector codes[kVectors];
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; ++v) codes[v] = codes_of(quad, v);
#pragma GCC unroll 8
      for (int r = 0; r < Rows; ++r) {
        const Vector values = Ops::broadcast(input + r * sizeof(RoundedSlice) + std::ptrdiff_t{quad} * kStepBytes);
#pragma GCC unroll 4
        for (int v = 0; v < kVectors; ++v) use(r, v, codes[v], values);
      }
    }
  }

  /// Codes of `Used` bits, which are stored in `Stored`.
  template <int Rows, int Stored, int Used, int Quads>
  [[gnu::always_inline]] static void add_products(Vector (&sums)[Rows][kVectors], const std::byte* words,
                                                  const std::byte* input) {
    const auto plain = [=](int quad, int v) { return codes_at<Stored>(words, quad, v); };
    const auto add = [&](int r, int v, Vector codes, Vector values) {
      sums[r][v] = Ops::accumulate(sums[r][v], codes, values);
    };
    if constexpr (kSaturates && Used <= 5) {
      // Products of small codes add up in 16 bits for some steps, which halves the multiplications.
      constexpr int kRun = Used <= 4 ? Quads : 4;
#pragma GCC unroll 2
      for (int first = 0; first < Quads; first += kRun) {
        typename Ops::Shorts pairs[Rows][kVectors] = {};
        for_each_product<Rows, kRun>(input, first, plain, [&](int r, int v, Vector codes, Vector values) {
          pairs[r][v] += Ops::pairs(codes, values);
          keep_in_register(pairs[r][v]);
        });
#pragma GCC unroll 32
        for (int i = 0; i < Rows * kVectors; ++i)
          sums[i / kVectors][i % kVectors] =
              Ops::add_pairs(sums[i / kVectors][i % kVectors], pairs[i / kVectors][i % kVectors]);
      }
    } else if constexpr (kSaturates && Used == 8) {
      const auto half = [=](int quad, int v) { return plain(quad, v) >> 1 & 0x7f7f7f7f; };
      const auto rest = [=](int quad, int v) {
        return __builtin_bit_cast(
            Vector, __builtin_bit_cast(Unsigned, plain(quad, v)) - __builtin_bit_cast(Unsigned, half(quad, v)));
      };
      for_each_product<Rows, Quads>(input, 0, half, add);
      for_each_product<Rows, Quads>(input, 0, rest, add);
    } else if constexpr (kSignsCodes && Used == 8) {
      const auto centred = [=](int quad, int v) { return plain(quad, v) ^ static_cast<std::int32_t>(0x80808080); };
      for_each_product<Rows, Quads>(input, 0, centred, add);
    } else {
      for_each_product<Rows, Quads>(input, 0, plain, add);
    }
  }

  /// Or GCC reorders a run's additions into a tree, whose leaves it must spill.
  template <class Register>
  [[gnu::always_inline]] static void keep_in_register([[maybe_unused]] Register& value) {
#if !defined(QFUSE_EMULATE_X86) && !defined(__clang__)
    asm("" : "+v"(value));
#endif
  }

  /// Some blocks of a panel, whose inputs lie in one slice.
  struct Stretch {
    CodePanel codes;
    const std::byte* words;  // which may be a widened copy
    std::ptrdiff_t word_stride;
    const float* start;  // if set, what the totals begin with
    /// Several rows spread the fetch of the next stretch over their tiles, by so many lines for each run of steps.
    std::uintptr_t ahead;
    int lines_ahead;
  };

  [[gnu::always_inline]] static Floats scales_at(const CodePanel& codes, const std::byte* scales, int v) {
    if (!codes.short_scales) return load_vector<Floats>(scales, v);
    const auto both = load_vector<Unsigned>(scales, v % (kVectors / 2));
    return __builtin_bit_cast(Floats, v < kVectors / 2 ? both << 16 : both & 0xffff0000);
  }

  /// A single row reads each word once, and so prefetches as fast as it reads.
  template <int Rows, int Stored, int Used, int Quads>
  [[gnu::noinline, gnu::flatten]] static void multiply_tile(Stretch& shared, const RoundedSlice* input, float* totals) {
    const Stretch stretch = shared;
    const CodePanel& codes = stretch.codes;
    std::uintptr_t ahead = stretch.ahead;
    const auto* values = reinterpret_cast<const std::byte*>(input->values);
    for (std::ptrdiff_t r = 0; stretch.start && r < Rows; ++r) {
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; ++v)
        store_vector(totals + r * kSumsStride, v, load_vector<Floats>(stretch.start, v));
    }
    for (std::ptrdiff_t block = 0; block < codes.blocks; ++block) {
      Vector sums[Rows][kVectors];
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; ++v) {
        Vector zero_points = Ops::widen(codes.zero_points + block * codes.zero_point_stride, v);
        if (kSignsCodes && Used == 8) zero_points -= 128;
#pragma GCC unroll 8
        for (int r = 0; r < Rows; ++r) sums[r][v] = Ops::times(zero_points, Vector{} + input[r].negated_sums[block]);
      }
      const std::byte* const scales = codes.scales + block * codes.stride;
      if constexpr (Rows == 1) {
#pragma GCC unroll 8
        for (int line = 0; line < kLineBytes * 5 / 4; line += 64) prefetch(scales, kAheadBytes + line);
      }
      const std::byte* words = stretch.words + block * stretch.word_stride;
      const std::byte* const end = values + codes.block_size;
      do {
        constexpr std::ptrdiff_t kBytes = Quads * Stored / 8 * kLineBytes;
        if constexpr (Rows == 1) {
#pragma GCC unroll 32
          for (int line = 0; line < kBytes; line += 64) prefetch(words, kAheadBytes + line);
        } else {
#pragma GCC unroll 1
          for (int line = 0; line < stretch.lines_ahead; ++line, ahead += 64) prefetch(nullptr, ahead);
        }
        add_products<Rows, Stored, Used, Quads>(sums, words, values);
        words += kBytes;
        values += std::ptrdiff_t{Quads} * kStepBytes;
      } while (values != end);
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; ++v) {
        const Floats factors = scales_at(codes, scales, v);
#pragma GCC unroll 8
        for (std::ptrdiff_t r = 0; r < Rows; ++r) {
          float* const row = totals + r * kSumsStride;
          store_vector(row, v,
                       Ops::fma(__builtin_convertvector(sums[r][v], Floats), factors * input[r].scales[block],
                                load_vector<Floats>(row, v)));
        }
      }
      if constexpr (Rows > 1) asm("" ::: "memory");  // or GCC keeps a second copy of the totals on the stack
    }
    shared.ahead = ahead;
  }

  template <int Used, int Quads, int Rows = Ops::kRows>
  static void multiply_rows(Stretch& stretch, const RoundedSlice* input, float* totals, int rows) {
    if constexpr (Rows > 2) {
      if (rows < Rows) return multiply_rows<Used, Quads, Rows - 1>(stretch, input, totals, rows);
    }
    multiply_tile<Rows, 8, Used, Quads>(stretch, input, totals);
  }

  /// Gives each code a byte, in the L1 cache, for all rows to use.
  template <int Bits, int Quads>
  static void widen(Stretch& stretch, std::byte* bytes) {
    const CodePanel codes = stretch.codes;
    stretch.words = bytes;
    stretch.word_stride = codes.block_size / kStepBytes * kLineBytes;
    for (std::ptrdiff_t block = 0; block < codes.blocks; ++block) {
      const std::byte* words = codes.words + block * codes.stride;
      for (int step = 0; step < codes.block_size; step += Quads * kStepBytes, words += Quads * Bits / 8 * kLineBytes) {
#pragma GCC unroll 8
        for (int quad = 0; quad < Quads; ++quad, bytes += kLineBytes) {
#pragma GCC unroll 4
          for (int v = 0; v < kVectors; ++v) store_vector(bytes, v, codes_at<Bits>(words, quad, v));
        }
      }
    }
  }

  /// Widths that a tile treats alike share its code.
  static constexpr int kind_of(int bits) {
    if (kSaturates && bits <= 5) return bits == 5 ? 5 : 4;
    return (kSaturates || kSignsCodes) && bits == 8 ? 8 : 7;
  }

  template <int Bits, int Quads>
  static void multiply_panel(const RoundedProduct& product) {
    const int per_slice = kSliceSteps / product.codes.block_size, tiles = (product.rows - 1) / Ops::kRows + 1;
    const int height = product.rows / tiles, taller = product.rows % tiles;
    const RoundedSlice* input = product.input;
    for (CodePanel rest = product.codes; rest.blocks > 0; input += product.slice_stride) {
      Stretch stretch{rest, rest.words, rest.stride, input == product.input ? product.start : nullptr};
      const int blocks = stretch.codes.blocks = rest.blocks < per_slice ? rest.blocks : per_slice;
      const std::ptrdiff_t bytes = blocks * rest.stride;
      if (product.rows == 1) {
        multiply_tile<1, Bits, Bits, Quads>(stretch, input, product.totals);
      } else {
        alignas(64) std::byte widened[kSliceSteps / kStepBytes * kLineBytes];
        if (Bits < 8) widen<Bits, Quads>(stretch, widened);
        stretch.ahead = reinterpret_cast<std::uintptr_t>(rest.scales) + bytes;
        const std::uintptr_t end = stretch.ahead + bytes;
        stretch.lines_ahead = static_cast<int>(rest.stride * Quads * kStepBytes / rest.block_size / 64 / tiles + 1);
        for (std::ptrdiff_t tile = 0, first = 0; tile < tiles; first += tile++ < taller ? height + 1 : height) {
          if (stretch.ahead > end) stretch.lines_ahead = 0;
          multiply_rows<kind_of(Bits), Quads>(stretch, input + first, product.totals + first * kSumsStride,
                                              tile < taller ? height + 1 : height);
        }
      }
      rest.blocks -= blocks;
      if (rest.blocks == 0) return;
      rest.scales += bytes;
      rest.words += bytes;
      rest.zero_points += blocks * rest.zero_point_stride;
    }
  }

  template <int Bits = 8>
  static void multiply(const RoundedProduct& product) {
    if constexpr (Bits > 2) {
      if (product.codes.bits < Bits) return multiply<Bits - 1>(product);
    }
    if constexpr (Bits % 2 == 0) {
      if (product.codes.block_size == 16) return multiply_panel<Bits, 4>(product);
    }
    multiply_panel<Bits, 8>(product);
  }
};

template <class Ops>
constexpr RoundedKernel rounded_kernel() {
  return {RoundedTiles<Ops>::template multiply<>, Ops::kLanes * Ops::kVectors};
}

}  // namespace
}  // namespace qfuse::kernels
