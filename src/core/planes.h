// Copies of a two-dimensional piece of a tensor: the inner loops of all data movement.
#pragma once

#include <cstddef>
#include <cstdint>

namespace qfuse {

/// Rows of `bytes`, for which a call of memcpy each would cost more than the copy.
void copy_rows(const std::byte* from, std::int64_t from_stride, std::byte* to, std::int64_t to_stride,
               std::int64_t bytes, std::int64_t rows);

struct Plane {
  std::int64_t element_size;  // 1, 2, 4, 8 or 16
  std::int64_t rows, columns;
  std::int64_t row_step, column_step;  // in elements of the source
};

/// The target is dense.
void copy_plane(const std::byte* source, const Plane& plane, std::byte* target);

}  // namespace qfuse
