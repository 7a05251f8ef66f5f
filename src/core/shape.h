#pragma once

#include <span>
#include <string>

#include "qfuse/tensor.h"

namespace qfuse {

/// Throws InputError for a negative dimension, or for a count that no memory could hold.
std::int64_t element_count(std::span<const std::int64_t> shape);

/// The element count of the axes from `begin` up to `end`.
std::int64_t element_count(const Shape& shape, std::size_t begin, std::size_t end);

/// As in "[1, 3, 224, 224]".
std::string shape_text(const Shape& shape);

/// Row-major, in elements.
Shape strides_of(const Shape& shape);

/// Counts a negative axis from the back. Throws InputError if it is out of range.
std::size_t resolve_axis(std::int64_t axis, std::size_t rank);

/// 0, 1, and so on up to the last axis.
Shape all_axes(std::size_t rank);

Shape inverse_permutation(const Shape& permutation);

/// Which of `rank` axes are among `axes`. Throws InputError if one is out of range or repeated.
std::vector<bool> axis_mask(const Shape& axes, std::size_t rank);

/// NumPy's rule. Throws InputError if the shapes do not fit.
Shape broadcast_shape(const Shape& left, const Shape& right);

/// Strides that read a tensor of shape `from` as if it had the shape `to`.
Shape broadcast_strides(const Shape& from, const Shape& to);

/// `length` in `count` parts as Split cuts it without sizes: equal parts, with what is missing taken from the last.
Shape even_parts(std::int64_t length, std::int64_t count);

constexpr std::int64_t divide_up(std::int64_t value, std::int64_t divisor) { return (value + divisor - 1) / divisor; }

constexpr std::int64_t round_up(std::int64_t value, std::int64_t multiple) {
  return divide_up(value, multiple) * multiple;
}

}  // namespace qfuse
