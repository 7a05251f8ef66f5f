// The ways in which a tile writes its results from its registers. See TileOutput.
#pragma once

#include "kernels/simd/tile.h"

namespace qfuse::kernels {
namespace {

template <class T>
[[gnu::always_inline]] inline T load_vector(const void* base, std::ptrdiff_t index) {
  return load_raw<T>(static_cast<const std::byte*>(base) + index * std::ptrdiff_t{sizeof(T)});
}

template <class T>
[[gnu::always_inline]] inline void store_vector(void* base, std::ptrdiff_t index, T value) {
  __builtin_memcpy(static_cast<std::byte*>(base) + index * std::ptrdiff_t{sizeof(T)}, &value, sizeof value);
}

template <class Packer>
struct IntegerFinish {
  using Floats = typename Packer::Floats;

  template <class Vector, int Rows, int Vectors>
  [[gnu::always_inline]] static void write(const Vector (&sums)[Rows][Vectors], const TileOutput& output,
                                           std::ptrdiff_t first_row) {
    const std::ptrdiff_t stride = output.stride;
    std::byte* const values = output.values + first_row * stride;
    const float* const multipliers = output.multipliers;
    if (output.kind == TileOutput::Kind::bytes) {
      const Packer packer(output.rounding);
      const int columns = output.columns;
#pragma GCC unroll 8
      for (int r = 0; r < Rows; ++r) {
        Floats scaled[Vectors];
#pragma GCC unroll 4
        for (int v = 0; v < Vectors; ++v)
          scaled[v] = __builtin_convertvector(sums[r][v], Floats) * load_vector<Floats>(multipliers, v);
        packer.store(scaled, values + r * stride, columns);
      }
      return;
    }
    const float *const row_factors = output.row_factors, *const bias = output.bias;
#pragma GCC unroll 8
    for (int r = 0; r < Rows; ++r) {
      const float factor = row_factors ? row_factors[first_row + r] : 1;
#pragma GCC unroll 4
      for (int v = 0; v < Vectors; ++v) {
        const Floats scaled =
            __builtin_convertvector(sums[r][v], Floats) * (load_vector<Floats>(multipliers, v) * factor);
        store_vector(values + r * stride, v, scaled + load_vector<Floats>(bias, v));
      }
    }
  }
};

/// `Target` and `Floats` are those of vector_kernels.h.
template <class Target, class Floats>
struct FloatFinish {
  template <class Vector, int Rows, int Vectors>
  [[gnu::always_inline]] static void write(const Vector (&sums)[Rows][Vectors], const TileOutput& output,
                                           std::ptrdiff_t first_row) {
    const std::ptrdiff_t stride = output.stride;
    std::byte* const values = output.values + first_row * stride;
    const Floats min(output.min), max(output.max);
#pragma GCC unroll 8
    for (int r = 0; r < Rows; ++r) {
#pragma GCC unroll 4
      for (int v = 0; v < Vectors; ++v)
        store_vector(values + r * stride, v, Target::lesser_or_second(max, Target::greater_or_second(min, sums[r][v])));
    }
  }
};

}  // namespace
}  // namespace qfuse::kernels
