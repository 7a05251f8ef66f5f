#include "core/strided.h"

#include <bit>
#include <cstring>

#include "core/element_type.h"
#include "core/shape.h"

namespace qfuse {
namespace {

struct Axis {
  std::int64_t length = 1;
  std::array<std::int64_t, kMaxWalkOperands> step{};
  std::int64_t index = 0;
};

/// Innermost first.
std::vector<Axis> merged_axes(const Shape& shape, std::span<const Shape> strides) {
  std::vector<Axis> axes;
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    if (shape[axis] == 1) continue;
    Axis outer{.length = shape[axis]};
    bool continues = !axes.empty();
    for (std::size_t operand = 0; operand < strides.size(); ++operand) {
      outer.step[operand] = strides[operand][axis];
      continues = continues && outer.step[operand] == axes.back().step[operand] * axes.back().length;
    }
    if (continues) {
      axes.back().length *= outer.length;
    } else {
      axes.push_back(outer);
    }
  }
  if (axes.empty()) axes.emplace_back();
  return axes;
}

/// The case of a picture's three planes of bytes. Each pixel is stored as a word, whose last byte the next overwrites.
void interleave_colours(const std::byte* source, std::int64_t pixels, std::int64_t plane_step, std::byte* target) {
  constexpr std::int64_t kTile = 256;
  const auto word = [=](std::int64_t pixel) {
    const auto colour = [=](int plane) { return static_cast<std::uint32_t>(source[pixel + plane * plane_step]); };
    return colour(0) | colour(1) << 8 | colour(2) << 16;
  };
  std::int64_t first = 0;
  for (; first + kTile < pixels; first += kTile) {
    std::uint32_t words[kTile];
    for (std::int64_t i = 0; i < kTile; ++i) words[i] = word(first + i);
#pragma GCC unroll 8
    for (std::int64_t i = 0; i < kTile; ++i) std::memcpy(target + (first + i) * 3, &words[i], 4);
  }
  for (; first < pixels; ++first) {
    const std::uint32_t last = word(first);
    std::memcpy(target + first * 3, &last, 3);
  }
}

/// target[r][c] = source[r + c * column_step], in tiles whose lines stay in the cache.
template <std::size_t Size>
void transpose_plane(const std::byte* source, std::int64_t rows, std::int64_t columns, std::int64_t column_step,
                     std::byte* target) {
  constexpr std::int64_t kTile = 64;
  if (Size == 1 && columns == 3 && std::endian::native == std::endian::little)
    return interleave_colours(source, rows, column_step, target);
  for (std::int64_t first = 0; first < rows; first += kTile) {
    const std::int64_t last = std::min(rows, first + kTile);
    for (std::int64_t column = 0; column < columns; ++column) {
      for (std::int64_t row = first; row < last; ++row) {
        std::memcpy(target + (row * columns + column) * Size, source + (row + column * column_step) * Size, Size);
      }
    }
  }
}

void walk(std::span<Axis> axes, std::int64_t count, FunctionRef<void(const Run&)> visit) {
  Run run{.position = 0, .length = axes[0].length, .offset = {}, .step = axes[0].step};
  for (; run.position < count; run.position += run.length) {
    visit(run);
    for (Axis& axis : axes.subspan(1)) {
      const bool wraps = ++axis.index == axis.length;
      for (std::size_t operand = 0; operand < kMaxWalkOperands; ++operand) {
        run.offset[operand] += axis.step[operand] * (wraps ? 1 - axis.length : 1);
      }
      if (!wraps) break;
      axis.index = 0;
    }
  }
}

}  // namespace

void for_each_run(const Shape& shape, std::span<const Shape> strides, FunctionRef<void(const Run&)> visit) {
  std::vector<Axis> axes = merged_axes(shape, strides);
  walk(axes, element_count(shape), visit);
}

void copy_strided(const Tensor& source, std::int64_t offset, const Shape& strides, Tensor& target) {
  std::vector<Axis> axes = merged_axes(target.shape(), {&strides, 1});
  const auto count = static_cast<std::int64_t>(target.size());
  visit_by_size(source.type(), [&]<std::int64_t Size>() {
    const auto from = [&](const Run& run) { return source.bytes() + (offset + run.offset[0]) * Size; };
    if (axes.size() > 1 && axes[1].step[0] == 1 && axes[0].step[0] > 1) {
      const Axis columns = axes[0];
      const std::int64_t rows = axes[1].length;
      axes[1].length *= columns.length;
      walk(std::span(axes).subspan(1), count, [&](const Run& plane) {
        transpose_plane<Size>(from(plane), rows, columns.length, columns.step[0],
                              target.bytes() + plane.position * Size);
      });
      return;
    }
    walk(axes, count, [&](const Run& run) {
      const std::byte* in = from(run);
      std::byte* out = target.bytes() + run.position * Size;
      const std::int64_t step = run.step[0], length = run.length;
      if (step == 1) {
        std::memcpy(out, in, length * Size);
      } else {
        for (std::int64_t i = 0; i < length; ++i) std::memcpy(out + i * Size, in + i * step * Size, Size);
      }
    });
  });
}

Shape permuted(const Shape& values, const Shape& permutation) {
  Shape result;
  result.reserve(permutation.size());
  for (const std::int64_t axis : permutation) result.push_back(values[axis]);
  return result;
}

Tensor transposed(const Tensor& source, const Shape& permutation) {
  Tensor target(source.type(), permuted(source.shape(), permutation));
  copy_strided(source, 0, permuted(strides_of(source.shape()), permutation), target);
  return target;
}

void for_each_channel_run(const Shape& shape, std::size_t axis,
                          FunctionRef<void(std::int64_t, std::int64_t, std::int64_t)> visit) {
  const std::int64_t count = element_count(shape), inner = element_count(shape, axis + 1, shape.size());
  for (std::int64_t begin = 0; begin < count;) {
    for (std::int64_t channel = 0; channel < shape[axis]; ++channel, begin += inner)
      visit(channel, begin, begin + inner);
  }
}

}  // namespace qfuse
