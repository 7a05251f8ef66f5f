#include "core/planes.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <iterator>
#include <utility>

namespace qfuse {
namespace {

/// Sixteen bytes, which every CPU has registers for.
template <class Element>
struct Register {
  using Lanes [[gnu::vector_size(16)]] = Element;
  static constexpr std::int64_t kLanes = 16 / sizeof(Element);

  static Lanes load(const std::byte* address) {
    Lanes lanes;
    std::memcpy(&lanes, address, sizeof lanes);
    return lanes;
  }

  /// Alternates the lanes of the lower or upper halves.
  template <std::size_t Half, std::size_t... Lane>
  static Lanes zip(Lanes a, Lanes b, std::index_sequence<Lane...> /*lanes*/) {
    return __builtin_shufflevector(a, b, (Half * kLanes / 2 + Lane / 2 + Lane % 2 * kLanes)...);
  }

  /// Takes a lane of each line in turn. That transposes as many lines as there are lanes.
  template <std::int64_t Count>
  [[gnu::always_inline]] static void interleave(Lanes (&lines)[Count]) {
#pragma GCC unroll 4
    for (std::int64_t round = 1; round < Count; round *= 2) {
      Lanes zipped[Count];
#pragma GCC unroll 8
      for (std::int64_t i = 0; i < Count / 2; ++i) {
        zipped[2 * i] = zip<0>(lines[i], lines[i + Count / 2], std::make_index_sequence<kLanes>());
        zipped[2 * i + 1] = zip<1>(lines[i], lines[i + Count / 2], std::make_index_sequence<kLanes>());
      }
#pragma GCC unroll 16
      for (std::int64_t i = 0; i < Count; ++i) lines[i] = zipped[i];
    }
  }
};

template <std::int64_t Size>
void copy_elements(const std::byte* source, const Plane plane, std::byte* target) {
  for (std::int64_t row = 0; row < plane.rows; ++row) {
    const std::byte* const line = source + row * plane.row_step * Size;
    for (std::int64_t column = 0; column < plane.columns; ++column, target += Size)
      std::memcpy(target, line + column * plane.column_step * Size, Size);
  }
}

/// For a source whose columns are contiguous, in squares. The last square of a row or column overlaps the one before.
template <class Element>
void transpose_plane(const std::byte* source, const Plane plane, std::byte* target) {
  using Square = Register<Element>;
  constexpr std::int64_t kSize = sizeof(Element), kSide = Square::kLanes, kBand = 64 / kSize;
  for (std::int64_t band = 0; band < plane.rows; band += kBand) {
    for (std::int64_t next = 0; next < plane.columns; next += kSide) {
      const std::int64_t column = std::min(next, plane.columns - kSide);
      for (std::int64_t step = band; step < std::min(band + kBand, plane.rows); step += kSide) {
        const std::int64_t row = std::min(step, plane.rows - kSide);
        typename Square::Lanes square[kSide];
#pragma GCC unroll 16
        for (std::int64_t i = 0; i < kSide; ++i)
          square[i] = Square::load(source + (row + (column + i) * plane.column_step) * kSize);
        Square::interleave(square);
#pragma GCC unroll 16
        for (std::int64_t i = 0; i < kSide; ++i)
          std::memcpy(target + ((row + i) * plane.columns + column) * kSize, &square[i], 16);
      }
    }
  }
}

/// The same for a few columns, such as the colours of a picture. They are padded to `Padded`, a power of two, and each
/// row is stored with its padding, which the next overwrites.
template <class Element, std::int64_t Padded>
void interleave_columns(const std::byte* source, Plane plane, std::byte* target) {
  using Line = Register<Element>;
  constexpr std::int64_t kSize = sizeof(Element), kRows = Line::kLanes;
  const std::int64_t row_bytes = plane.columns * kSize;
  for (; plane.rows > kRows; plane.rows -= kRows, source += 16, target += kRows * row_bytes) {
    typename Line::Lanes lines[Padded];
#pragma GCC unroll 16
    for (std::int64_t i = 0; i < Padded; ++i)
      lines[i] = Line::load(source + std::min(i, plane.columns - 1) * plane.column_step * kSize);
    Line::interleave(lines);
#pragma GCC unroll 16
    for (std::int64_t row = 0; row < kRows; ++row)
      std::memcpy(target + row * row_bytes, reinterpret_cast<std::byte*>(lines) + row * Padded * kSize, Padded * kSize);
  }
  copy_elements<kSize>(source, plane, target);
}

/// With the step known, the compiler vectorizes these two.
template <std::int64_t Size, std::int64_t Step>
void copy_every(const std::byte* __restrict source, const Plane plane, std::byte* __restrict target) {
  for (std::int64_t row = 0; row < plane.rows; ++row, target += plane.columns * Size) {
    const std::byte* const line = source + row * plane.row_step * Size;
    for (std::int64_t i = 0; i < plane.columns; ++i) std::memcpy(target + i * Size, line + i * Step * Size, Size);
  }
}

template <std::int64_t Size, std::int64_t Times>
void repeat_each(const std::byte* __restrict source, std::int64_t count, std::byte* __restrict target) {
  for (std::int64_t i = 0; i < count; ++i) {
    for (std::int64_t copy = 0; copy < Times; ++copy)
      std::memcpy(target + (i * Times + copy) * Size, source + i * Size, Size);
  }
}

template <class Element>
void copy_plane_of(const std::byte* source, const Plane& plane, std::byte* target) {
  constexpr std::int64_t kSize = sizeof(Element), kSide = Register<Element>::kLanes;
  if (plane.row_step == 1 && plane.column_step == 0 && (plane.columns == 2 || plane.columns == 4))
    return (plane.columns == 2 ? repeat_each<kSize, 2> : repeat_each<kSize, 4>)(source, plane.rows, target);
  if (plane.row_step == 1 && plane.column_step > 1 && plane.rows >= kSide) {
    if (plane.columns >= kSide) return transpose_plane<Element>(source, plane, target);
    if (plane.columns == 2) return interleave_columns<Element, 2>(source, plane, target);
    if (plane.columns > 2 && plane.columns <= 4) return interleave_columns<Element, 4>(source, plane, target);
    if constexpr (kSide == 16) {
      if (plane.columns > 8) return interleave_columns<Element, 16>(source, plane, target);
      if (plane.columns > 4) return interleave_columns<Element, 8>(source, plane, target);
    }
  }
  (plane.column_step == 2 ? copy_every<kSize, 2> : copy_elements<kSize>)(source, plane, target);
}

/// Rows of `Size` up to twice as many bytes, as two pieces that may overlap.
template <std::int64_t Size>
void copy_ends(const std::byte* from, std::int64_t from_stride, std::byte* to, std::int64_t to_stride,
               std::int64_t bytes, std::int64_t rows) {
  for (std::int64_t row = 0; row < rows; ++row) {
    std::memcpy(to + row * to_stride, from + row * from_stride, Size);
    if (bytes > Size) std::memcpy(to + row * to_stride + bytes - Size, from + row * from_stride + bytes - Size, Size);
  }
}

}  // namespace

void copy_rows(const std::byte* from, std::int64_t from_stride, std::byte* to, std::int64_t to_stride,
               std::int64_t bytes, std::int64_t rows) {
  constexpr decltype(&copy_ends<1>) kByMagnitude[] = {copy_ends<1>,  copy_ends<2>,  copy_ends<4>, copy_ends<8>,
                                                      copy_ends<16>, copy_ends<32>, copy_ends<64>};
  if (bytes == 0) return;
  if (const std::size_t magnitude = std::bit_width<std::uint64_t>(bytes) - 1; magnitude < std::size(kByMagnitude))
    return kByMagnitude[magnitude](from, from_stride, to, to_stride, bytes, rows);
  for (std::int64_t row = 0; row < rows; ++row) std::memcpy(to + row * to_stride, from + row * from_stride, bytes);
}

void copy_plane(const std::byte* source, const Plane& plane, std::byte* target) {
  const std::int64_t size = plane.element_size, bytes = plane.columns * size;
  if (plane.column_step == 1) return copy_rows(source, plane.row_step * size, target, bytes, bytes, plane.rows);
  switch (size) {
    case 1: return copy_plane_of<std::uint8_t>(source, plane, target);
    case 2: return copy_plane_of<std::uint16_t>(source, plane, target);
    case 4: return copy_plane_of<std::uint32_t>(source, plane, target);
    case 8: return copy_plane_of<std::uint64_t>(source, plane, target);
    default: return copy_elements<16>(source, plane, target);
  }
}

}  // namespace qfuse
