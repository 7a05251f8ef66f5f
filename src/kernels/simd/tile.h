// The register tile behind every product, for any instruction set.
//
// `Ops` gives the vector type `Vector`, its `kLanes`, the tile's size `kRows` by `kVectors`, and:
//   input(address, v)        the operand for vector v: a broadcast step, or that vector's own channels
//   accumulate(sum, in, w)   one multiply-add
// and optionally `Finish`, whose write(sums, output, first row) serves a TileOutput.
#pragma once

#include "kernels/microkernels.h"

namespace qfuse::kernels {
// Unnamed, so that no copy is shared between files with different instruction-set flags.
namespace {

template <class T>
[[gnu::always_inline]] inline T load_raw(const std::byte* address) {
  T value;
  __builtin_memcpy(static_cast<void*>(&value), address, sizeof value);
  return value;
}

/// How far ahead of its weights a product with a single row prefetches.
constexpr int kAheadBytes = 4096;

/// Into the L2 cache. The address may lie past the end of an array, where no pointer may go.
[[gnu::always_inline]] inline void prefetch(const void* base, std::uintptr_t offset) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<std::uintptr_t>(base) + offset), 0, 2);
}

/// Spreads the fetch of what comes next over the whole block, so that it hides behind the arithmetic.
struct Prefetcher {
  std::uintptr_t address;
  std::uintptr_t bytes_per_step;

  [[gnu::always_inline]] void step() {
    prefetch(nullptr, address);
    address += bytes_per_step;
  }
};

template <class Ops>
constexpr bool kFinishes = requires { typename Ops::Finish; };

template <class Ops, int Rows, int Vectors>
[[gnu::always_inline]] inline void multiply_tile(const TileBlock& block, int first_row, Prefetcher& prefetcher) {
  using Vector = typename Ops::Vector;
  constexpr std::ptrdiff_t kBytes = sizeof(Vector);
  Vector sums[Rows][Vectors];
  const std::byte* rows[Rows];
  const std::byte* initial = block.initial + first_row * block.initial_stride;
#pragma GCC unroll 8
  for (std::ptrdiff_t r = 0; r < Rows; ++r) {
    rows[r] = block.rows[first_row + r] + block.input_offset;
    if (r > 0) initial += block.initial_stride;
#pragma GCC unroll 4
    for (int v = 0; v < Vectors; ++v) {
      sums[r][v] = load_raw<Vector>(initial + v * kBytes);
    }
  }

  const std::byte* weights = block.weights;
  const Span* span = block.spans;
  const Span* const last_span = span + block.span_count;
  do {
    std::ptrdiff_t offset = span->offset;
    const std::ptrdiff_t end = offset + std::ptrdiff_t{span->steps} * kStepBytes;
    do {
      prefetcher.step();
#pragma GCC unroll 8
      for (int r = 0; r < Rows; ++r) {
#pragma GCC unroll 4
        for (int v = 0; v < Vectors; ++v) {
          sums[r][v] =
              Ops::accumulate(sums[r][v], Ops::input(rows[r] + offset, v), load_raw<Vector>(weights + v * kBytes));
        }
      }
      weights += Vectors * kBytes;
      offset += kStepBytes;
    } while (offset != end);
  } while (++span != last_span);

  if constexpr (kFinishes<Ops>) {
    if (block.output) return Ops::Finish::write(sums, *block.output, first_row);
  }
  std::byte* const output = block.sums + std::ptrdiff_t{first_row} * kSumsStride * 4;
#pragma GCC unroll 8
  for (std::ptrdiff_t r = 0; r < Rows; ++r) {
#pragma GCC unroll 4
    for (int v = 0; v < Vectors; ++v) {
      const Vector sum = sums[r][v];
      __builtin_memcpy(output + r * kSumsStride * 4 + v * kBytes, &sum, kBytes);
    }
  }
}

/// Tiles of one height, from row `first` up to `end`.
template <class Ops, int Rows, int Vectors>
[[gnu::noinline]] void multiply_tiles(const TileBlock& block, int first, int end, Prefetcher& shared) {
  Prefetcher prefetcher = shared;
  for (; first < end; first += Rows) multiply_tile<Ops, Rows, Vectors>(block, first, prefetcher);
  shared = prefetcher;
}

template <class Ops, int Rows = Ops::kRows, int Vectors = Ops::kVectors>
[[gnu::always_inline]] inline void select_tiles(const TileBlock& block, int first, int end, int rows,
                                                Prefetcher& prefetcher) {
  if constexpr (Rows > 1 && Vectors == Ops::kVectors) {
    if (rows < Rows) return select_tiles<Ops, Rows - 1, Vectors>(block, first, end, rows, prefetcher);
  }
  if constexpr (Vectors > 1) {
    if (block.vectors < Vectors) return select_tiles<Ops, Rows, Vectors - 1>(block, first, end, rows, prefetcher);
  }
  multiply_tiles<Ops, Rows, Vectors>(block, first, end, prefetcher);
}

template <class Ops>
void multiply_block(const TileBlock& block) {
  unsigned count = block.row_count, tiles = (count + Ops::kRows - 1) / Ops::kRows;
  const unsigned step_bytes = block.vectors * sizeof(typename Ops::Vector);
  Prefetcher prefetcher{reinterpret_cast<std::uintptr_t>(block.weights) + block.weight_bytes,
                        (step_bytes + tiles - 1) / tiles};
  // With one vector, it takes so many sums to hide the latency of a multiply-add.
  constexpr int kTall = 8;
  int first = 0;
  if (block.vectors == 1 && count >= kTall) {
    first = static_cast<int>(count / kTall * kTall);
    multiply_tiles<Ops, kTall, 1>(block, 0, first, prefetcher);
    count -= first;
    if (count == 0) return;
    tiles = (count + Ops::kRows - 1) / Ops::kRows;
  }
  // Even heights: a last tile of one row would wait on the latency of its few sums.
  const auto height = static_cast<int>(count / tiles),
             in_taller = first + static_cast<int>(count % tiles) * (height + 1);
  if (in_taller > first) select_tiles<Ops>(block, first, in_taller, height + 1, prefetcher);
  select_tiles<Ops>(block, in_taller, block.row_count, height, prefetcher);
}

template <class Ops>
constexpr TileKernel tile_kernel(bool saturates = false) {
  return {.multiply = multiply_block<Ops>,
          .lanes = Ops::kLanes,
          .max_vectors = Ops::kVectors,
          .saturates = saturates,
          .finishes = kFinishes<Ops>};
}

}  // namespace
}  // namespace qfuse::kernels
