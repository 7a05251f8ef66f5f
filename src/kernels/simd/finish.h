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
    if (output.kind != TileOutput::Kind::bytes) return write_scaled(sums, output, first_row);
    const Packer packer(output.rounding);
    if (!packer.clamps() && output.columns == Vectors * sizeof(Vector) / 4) [[likely]]
      return write_bytes<true>(sums, output, first_row, packer);
    write_bytes<false>(sums, output, first_row, packer);
  }

  template <bool Plain, class Vector, int Rows, int Vectors>
  [[gnu::always_inline]] static void write_bytes(const Vector (&sums)[Rows][Vectors], const TileOutput output,
                                                 std::ptrdiff_t first_row, const Packer& packer) {
    Floats multipliers[Vectors];
#pragma GCC unroll 4
    for (int v = 0; v < Vectors; ++v) multipliers[v] = load_vector<Floats>(output.multipliers, v);
    std::byte* values = output.values + first_row * output.stride;
#pragma GCC unroll 8
    for (int r = 0; r < Rows; ++r, values += output.stride) {
      Floats scaled[Vectors];
#pragma GCC unroll 4
      for (int v = 0; v < Vectors; ++v) scaled[v] = __builtin_convertvector(sums[r][v], Floats) * multipliers[v];
      packer.template store<Plain>(scaled, values, output.columns);
    }
  }

  template <class Vector, int Rows, int Vectors>
  [[gnu::always_inline]] static void write_scaled(const Vector (&sums)[Rows][Vectors], const TileOutput output,
                                                  std::ptrdiff_t first_row) {
#pragma GCC unroll 8
    for (int r = 0; r < Rows; ++r) {
      const float factor = output.row_factors ? output.row_factors[first_row + r] : 1;
#pragma GCC unroll 4
      for (int v = 0; v < Vectors; ++v) {
        const Floats scaled =
            __builtin_convertvector(sums[r][v], Floats) * (load_vector<Floats>(output.multipliers, v) * factor);
        store_vector(output.values + (first_row + r) * output.stride, v, scaled + load_vector<Floats>(output.bias, v));
      }
    }
  }
};

/// `Target` and `Base`, its Simd, are those of vector_kernels.h.
template <class Target, class Base>
struct FloatFinish {
  template <class Vector, int Rows, int Vectors>
  [[gnu::always_inline]] static void write(const Vector (&sums)[Rows][Vectors], const TileOutput& output,
                                           std::ptrdiff_t first_row) {
    using Floats = typename Base::Floats;
    const std::ptrdiff_t stride = output.stride;
    const std::size_t last_lanes = output.columns - (Vectors - 1) * Floats::size;
    std::byte* const values = output.values + first_row * stride;
    const Floats min(output.min), max(output.max);
#pragma GCC unroll 8
    for (int r = 0; r < Rows; ++r) {
#pragma GCC unroll 4
      for (int v = 0; v < Vectors; ++v) {
        Base::store(Floats(Target::lesser_or_second(max, Target::greater_or_second(min, sums[r][v]))),
                    values + r * stride + v * sizeof(Floats), v + 1 < Vectors ? Floats::size : last_lanes);
      }
    }
  }
};

}  // namespace
}  // namespace qfuse::kernels
