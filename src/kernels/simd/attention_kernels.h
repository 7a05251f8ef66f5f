// The micro-kernels of attention, for any target of vector_kernels.h.
#pragma once

#include "kernels/simd/row_kernels.h"

namespace qfuse::kernels {
namespace {

template <class Target>
struct SimdAttention {
  using Base = Simd<Target>;
  using Floats = typename Base::Floats;
  using Ints = typename Base::Ints;
  static constexpr std::ptrdiff_t kWidth = Base::kWidth;
  /// Of a peak, so that a score of minus infinity lies below it.
  static constexpr float kLowest = -__FLT_MAX__;

  static Floats load(const float* address, std::size_t lanes = kWidth) {
    return SimdRows<Target>::load(address, lanes);
  }

  /// exp(x) * 2^bits for x <= 0. NaN stays NaN.
  static Floats weight_of(Floats x, float bits = 0) {
    return power_of_two(Floats(Target::greater_or_second(Floats(-127.0F), xsimd::fma(x, Floats(kLog2E), Floats(bits)))),
                        0);
  }

  [[gnu::noinline]] static void bend(float* scores, std::ptrdiff_t count, float cap) {
    for (std::ptrdiff_t i = 0; i < count; i += kWidth)
      (xsimd::tanh(Floats::load_unaligned(scores + i) / cap) * cap).store_unaligned(scores + i);
  }

  /// sums = sums * factors + left * panel, for some rows. Without factors they start from 0.
  template <int Rows, int Vectors>
  [[gnu::always_inline]] static void multiply_tile(const MatrixView left, std::ptrdiff_t steps, const float* panel,
                                                   const Floats* factors, float* sums) {
    Floats totals[Rows][Vectors];
#pragma GCC unroll 8
    for (int r = 0; r < Rows; ++r) {
#pragma GCC unroll 4
      for (int v = 0; v < Vectors; ++v)
        totals[r][v] = factors ? Floats::load_unaligned(sums + (r * Vectors + v) * kWidth) * factors[v] : Floats(0.0F);
    }
    const float *const end = panel + steps * Vectors * kWidth, *column = left.values;
    do {
#pragma GCC unroll 8
      for (int r = 0; r < Rows; ++r) {
        const Floats value(column[r * left.row_stride]);
#pragma GCC unroll 4
        for (int v = 0; v < Vectors; ++v)
          totals[r][v] = xsimd::fma(value, Floats::load_unaligned(panel + v * kWidth), totals[r][v]);
      }
      column += left.column_stride;
    } while ((panel += Vectors * kWidth) != end);
#pragma GCC unroll 8
    for (int r = 0; r < Rows; ++r) {
#pragma GCC unroll 4
      for (int v = 0; v < Vectors; ++v) totals[r][v].store_unaligned(sums + (r * Vectors + v) * kWidth);
    }
  }

  template <int Vectors, int Rows = Vectors == 1 ? 8 : Target::kRows>
  [[gnu::noinline]] static void multiply(MatrixView left, std::ptrdiff_t rows, std::ptrdiff_t steps, const float* panel,
                                         const Floats* factors, float* sums) {
    for (; rows >= Rows;
         rows -= Rows, left.values += Rows * left.row_stride, sums += std::int64_t{Rows} * Vectors * kWidth)
      multiply_tile<Rows, Vectors>(left, steps, panel, factors, sums);
    constexpr int kFewer = Rows > 4 ? 4 : Rows / 2;
    if constexpr (kFewer > 0) {
      if (rows > 0) multiply<Vectors, kFewer>(left, rows, steps, panel, factors, sums);
    }
  }

  /// For the scores of `count` keys, from `first` on.
  template <int Vectors>
  static void apply_masks(const QueryPanel& panel, std::int32_t first, std::int32_t count, float* scores) {
    const MatrixView mask = panel.mask;
    for (std::int32_t key = first; key < first + count; ++key, scores += Vectors * kWidth) {
      const bool is_common = key >= panel.common_first && key < panel.common_end;
      if (is_common && !mask.values) continue;
#pragma GCC unroll 4
      for (int v = 0; v < Vectors; ++v) {
        Floats score = Floats::load_unaligned(scores + v * kWidth);
        if (mask.values) {
          const float* const row = mask.values + key * mask.row_stride;
          score += mask.column_stride == 0 ? Floats(*row) : Floats::load_unaligned(row + v * kWidth);
        }
        if (!is_common) {
          const auto is_seen = (Ints::load_unaligned(panel.first_keys + v * kWidth) <= Ints(key)) &
                               (Ints::load_unaligned(panel.end_keys + v * kWidth) > Ints(key));
          score = xsimd::select(xsimd::batch_bool_cast<float>(is_seen), score, Floats(-Base::kInfinity));
        }
        score.store_unaligned(scores + v * kWidth);
      }
    }
  }

  static Ints pair_of(Floats first, Floats second) {
    return (xsimd::nearbyint_as_int(first) & 0xffff) | xsimd::nearbyint_as_int(second) << 16;
  }

  [[gnu::flatten]] static void round_pairs(const float* first, const float* second, std::size_t count, float factor,
                                           std::byte* words) {
    Base::by_vectors(count, [=](std::size_t i, std::size_t lanes) {
      Base::store(pair_of(load(first + i, lanes) * factor, load(second + i, lanes) * factor), words + 4 * i, lanes);
    });
  }

  /// The softmax of one panel, a few keys at a time, whose scores stay in the L1 cache. What came before is rescaled as
  /// the peaks rise.
  template <int Vectors>
  struct Running {
    static constexpr std::int32_t kKeys = ShortHead::kKeys;
    static constexpr std::ptrdiff_t kRow = Vectors * kWidth;

    const QueryPanel panel;
    Floats peaks[Vectors], totals[Vectors];
    alignas(64) float scores[kKeys * kRow];

    explicit Running(const QueryPanel& given) : panel(given) {
      for (int v = 0; v < Vectors; ++v) peaks[v] = kLowest, totals[v] = 0.0F;
    }

    /// Gives the chunk's own peaks, and the factors for what came before.
    void raise_peaks(std::int32_t first, std::int32_t count, Floats* own, Floats* factors) {
      if (panel.softcap != 0) bend(scores, count * kRow, panel.softcap);
      apply_masks<Vectors>(panel, first, count, scores);
      for (int v = 0; v < Vectors; ++v) own[v] = kLowest;
      for (const float* row = scores; row != scores + count * kRow; row += kRow) {
#pragma GCC unroll 4
        for (int v = 0; v < Vectors; ++v)
          own[v] = Target::greater_or_second(Floats::load_aligned(row + v * kWidth), own[v]);
      }
      for (int v = 0; v < Vectors; ++v) {
        const Floats peak = xsimd::max(peaks[v], own[v]);
        totals[v] *= factors[v] = weight_of(peaks[v] - peak);
        peaks[v] = peak;
      }
    }

    void add_floats(std::int32_t first, std::int32_t count) {
      const MatrixView keys = panel.keys, values = panel.values;
      multiply<Vectors>({keys.values + first * keys.row_stride, keys.row_stride, keys.column_stride}, count,
                        panel.depth, panel.queries, nullptr, scores);
      Floats own[Vectors], factors[Vectors];
      raise_peaks(first, count, own, factors);
      for (float* row = scores; row != scores + count * kRow; row += kRow) {
#pragma GCC unroll 4
        for (int v = 0; v < Vectors; ++v) {
          const Floats weights = weight_of(Floats::load_aligned(row + v * kWidth) - peaks[v]);
          weights.store_aligned(row + v * kWidth);
          totals[v] += weights;
        }
      }
      multiply<Vectors>({values.values + first * values.row_stride, values.column_stride, values.row_stride},
                        panel.width, count, scores, first == panel.first_key ? nullptr : factors, panel.results);
    }

    /// Calls `use(row, vector, sums)` for the product of some rows of int16 with a panel of them.
    template <class Use>
    void multiply_shorts(const std::byte* left, std::ptrdiff_t stride, int count, int steps, const void* right,
                         Use use) const {
      static constexpr std::int32_t kZeros[kSumsStride] = {};
      alignas(64) std::int32_t sums[kKeys / 2 * kSumsStride];
      const std::byte* rows[kKeys / 2];
      const Span span{0, steps};
      for (int first = 0; first < count; first += kKeys / 2) {
        const int height = count - first < kKeys / 2 ? count - first : kKeys / 2;
        for (int row = 0; row < height; ++row) rows[row] = left + (first + row) * stride;
        panel.shorts->multiply({.rows = rows,
                                .row_count = height,
                                .spans = &span,
                                .span_count = 1,
                                .weights = static_cast<const std::byte*>(right),
                                .vectors = Vectors,
                                .initial = reinterpret_cast<const std::byte*>(kZeros),
                                .sums = reinterpret_cast<std::byte*>(sums)});
        for (std::ptrdiff_t row = 0; row < height; ++row) {
#pragma GCC unroll 4
          for (int v = 0; v < Vectors; ++v)
            use(first + row, v, xsimd::to_float(Ints::load_aligned(sums + row * kSumsStride + v * kWidth)));
        }
      }
    }

    /// The weights are rounded against the chunk's own peak, so that those of a long, flat tail are not lost.
    void add_shorts(std::int32_t first, std::int32_t count) {
      const ShortHead& head = *panel.shorts;
      const std::ptrdiff_t chunk = first / kKeys;
      const int steps = (count + 1) / 2;
      Floats scales[Vectors], own[Vectors], factors[Vectors], sums[Vectors];
      for (int v = 0; v < Vectors; ++v) scales[v] = load(panel.query_scales + v * kWidth) * head.key_scales[chunk];
      multiply_shorts(head.keys + first * panel.depth * 2, panel.depth * 2, count, static_cast<int>(panel.depth / 2),
                      panel.queries, [&](std::ptrdiff_t row, int v, Floats sum) {
                        (sum * scales[v]).store_aligned(scores + row * kRow + v * kWidth);
                      });
      raise_peaks(first, count, own, factors);
      for (int v = 0; v < Vectors; ++v) {
        if (count % 2 != 0) Floats(-Base::kInfinity).store_aligned(scores + count * kRow + v * kWidth);
        sums[v] = 0.0F;
      }
      for (std::ptrdiff_t step = 0; step < steps; ++step) {
#pragma GCC unroll 4
        for (int v = 0; v < Vectors; ++v) {
          const float* const both = scores + 2 * step * kRow + v * kWidth;
          const Floats even = weight_of(Floats::load_aligned(both) - own[v], ShortHead::kWeightBits),
                       odd = weight_of(Floats::load_aligned(both + kRow) - own[v], ShortHead::kWeightBits);
          xsimd::bitwise_cast<float>(pair_of(even, odd)).store_aligned(scores + step * kRow + v * kWidth);
          sums[v] += even + odd;
        }
      }
      for (int v = 0; v < Vectors; ++v) {
        const Floats share = weight_of(own[v] - peaks[v]);
        totals[v] = xsimd::fma(sums[v], share, totals[v]);
        scales[v] = share * head.value_scales[chunk];
      }
      multiply_shorts(head.values + chunk * panel.width * kKeys * 2, std::ptrdiff_t{kKeys} * 2,
                      static_cast<int>(panel.width), steps, scores,
                      [&, results = panel.results](std::ptrdiff_t row, int v, Floats sum) {
                        float* const result = results + row * kRow + v * kWidth;
                        xsimd::fma(sum, scales[v], load(result) * factors[v]).store_unaligned(result);
                      });
    }
  };

  template <int Vectors>
  [[gnu::flatten]] static void attend_vectors(const QueryPanel& panel) {
    constexpr std::int32_t kKeys = ShortHead::kKeys;
    Running<Vectors> running(panel);
    if (panel.shorts) __builtin_memset(panel.results, 0, panel.width * Vectors * sizeof(Floats));
    for (std::int32_t first = panel.first_key - (panel.shorts ? panel.first_key % kKeys : 0); first < panel.end_key;
         first += kKeys) {
      const std::int32_t count = panel.end_key - first < kKeys ? panel.end_key - first : kKeys;
      panel.shorts ? running.add_shorts(first, count) : running.add_floats(first, count);
    }
    for (int v = 0; v < Vectors; ++v) {
      const Floats factor = 1.0F / running.totals[v];
      const auto keeps = panel.nan_as_zero ? running.totals[v] > 0.0F : typename Floats::batch_bool_type(true);
      for (std::ptrdiff_t i = 0; i < panel.width; ++i) {
        float* const result = panel.results + (i * Vectors + v) * kWidth;
        xsimd::select(keeps, load(result) * factor, Floats(0.0F)).store_unaligned(result);
      }
    }
  }

  template <int Vectors = Target::kVectors>
  static void attend_panel(const QueryPanel& panel) {
    if constexpr (Vectors > 1) {
      if (panel.vectors < Vectors) return attend_panel<Vectors - 1>(panel);
    }
    attend_vectors<Vectors>(panel);
  }

  /// The sums of a's pairs, then those of b's. xsimd's haddp() mixes up the lanes of AVX-512.
  template <std::size_t... Lane>
  static Floats add_neighbours(Floats a, Floats b, std::index_sequence<Lane...> /*lanes*/) {
    return __builtin_shufflevector(a.data, b.data, (2 * Lane)...) +
           __builtin_shufflevector(a.data, b.data, (2 * Lane + 1)...);
  }

  /// A lane for each key from `first` on. The last one stands in for those that follow it.
  static Floats dot_products(const QueryRow& row, std::ptrdiff_t first, Prefetcher& ahead) {
    Floats sums[kWidth];
    for (Floats& sum : sums) sum = 0.0F;
    const float* const last = row.keys.values + (row.count - 1) * row.keys.row_stride;
    Base::by_vectors(row.depth, [&](std::size_t i, std::size_t lanes) {
      const Floats query = load(row.query + i, lanes);
      const float* key = row.keys.values + first * row.keys.row_stride;
#pragma GCC unroll 16
      for (std::ptrdiff_t lane = 0; lane < kWidth; ++lane, key += key == last ? 0 : row.keys.row_stride) {
        if (lane * kWidth % 16 == 0) ahead.step();
        sums[lane] = xsimd::fma(query, load(key + i, lanes), sums[lane]);
      }
    });
#pragma GCC unroll 4
    for (std::ptrdiff_t count = kWidth / 2; count > 0; count /= 2) {
#pragma GCC unroll 8
      for (std::ptrdiff_t i = 0; i < count; ++i)
        sums[i] = add_neighbours(sums[2 * i], sums[2 * i + 1], std::make_index_sequence<kWidth>());
    }
    return sums[0];
  }

  /// Of the values' columns from `first` on. The last vector has `lanes`.
  template <int Vectors>
  static void mix_values(const QueryRow& row, const float* weights, std::ptrdiff_t first, std::size_t lanes,
                         Prefetcher& ahead) {
    Floats sums[Vectors];
    for (Floats& sum : sums) sum = 0.0F;
    for (std::ptrdiff_t key = 0; key < row.count; ++key) {
#pragma GCC unroll 8
      for (int v = 0; v < Vectors; ++v) {
        const std::ptrdiff_t column = first + v * kWidth;
        if (v * kWidth % 16 == 0) ahead.step();
        sums[v] = xsimd::fma(Floats(weights[key]),
                             load(row.values.values + key * row.values.row_stride + column, lanes), sums[v]);
      }
    }
#pragma GCC unroll 8
    for (int v = 0; v < Vectors; ++v) Base::store(sums[v], row.results + first + v * kWidth, lanes);
  }

  [[gnu::flatten]] static void attend_row(const QueryRow& given) {
    const QueryRow row = given;
    alignas(64) float scores[QueryRow::kMostKeys];
    // Each loop takes a step for each cache line that it reads.
    Prefetcher ahead{reinterpret_cast<std::uintptr_t>(row.next_keys),
                     std::uintptr_t{64} * row.next_count / row.count + 1};
    if (ahead.bytes_per_step > 64) ahead.bytes_per_step = 64;
    for (std::ptrdiff_t first = 0; first < row.count; first += kWidth)
      (dot_products(row, first, ahead) * row.scale).store_aligned(scores + first);
    if (row.softcap != 0) bend(scores, row.count, row.softcap);
    Floats peaks(kLowest), totals(0.0F);
    Base::by_vectors(row.count, [&](std::size_t i, std::size_t lanes) {
      Floats score = Floats::load_aligned(scores + i);
      score = SimdRows<Target>::padded(row.mask ? score + load(row.mask + i, lanes) : score, lanes, -Base::kInfinity);
      score.store_aligned(scores + i);
      peaks = Target::greater_or_second(score, peaks);
    });
    const float peak = row.results[row.width] = xsimd::reduce_max(peaks);
    for (std::ptrdiff_t i = 0; i < row.count; i += kWidth) {
      const Floats weights = weight_of(Floats::load_aligned(scores + i) - peak);
      weights.store_aligned(scores + i);
      totals += weights;
    }
    row.results[row.width + 1] = xsimd::reduce_add(totals);
    constexpr int kVectors = kWidth == 16 ? 4 : 8;
    ahead.address = reinterpret_cast<std::uintptr_t>(row.next_values);
    std::ptrdiff_t done = 0;
    for (; done + kVectors * kWidth <= row.width; done += kVectors * kWidth)
      mix_values<kVectors>(row, scores, done, kWidth, ahead);
    Base::by_vectors(row.width - done,
                     [&](std::ptrdiff_t i, std::size_t lanes) { mix_values<1>(row, scores, done + i, lanes, ahead); });
  }

  static constexpr AttentionKernels kernels() { return {attend_panel<>, attend_row, round_pairs}; }
};

}  // namespace
}  // namespace qfuse::kernels
