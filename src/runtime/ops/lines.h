// For ops that treat each line along one axis by itself.
#pragma once

#include "core/shape.h"

namespace qfuse::runtime {

/// The elements whose indices differ only on one axis.
struct Line {
  std::int64_t outer, inner;  // the flattened indices before and after that axis
  std::int64_t length, step;

  /// The row-major position of an element.
  std::int64_t at(std::int64_t index) const { return (outer * length + index) * step + inner; }
};

/// An empty tensor has no lines.
template <class Visit>
void for_each_line(const Shape& shape, std::size_t axis, Visit visit) {
  if (element_count(shape) == 0) return;
  const std::int64_t outer_count = element_count(shape, 0, axis), step = element_count(shape, axis + 1, shape.size());
  for (std::int64_t outer = 0; outer < outer_count; ++outer) {
    for (std::int64_t inner = 0; inner < step; ++inner) visit(Line{outer, inner, shape[axis], step});
  }
}

}  // namespace qfuse::runtime
