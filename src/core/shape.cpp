#include "core/shape.h"

#include <numeric>

#include "core/error.h"
#include "core/limits.h"

namespace qfuse {

std::int64_t element_count(std::span<const std::int64_t> shape) {
  if (std::ssize(shape) > input_limits.tensor_rank)
    fail_input("a shape of {} axes is too long: the limit is {}", shape.size(), input_limits.tensor_rank);
  std::int64_t count = 1;
  bool empty = false;
  for (const std::int64_t dimension : shape) {
    if (dimension < 0) fail_input("the shape [{}] has a negative dimension", listed(shape));
    if (__builtin_mul_overflow(count, std::max<std::int64_t>(dimension, 1), &count) ||
        count > input_limits.tensor_elements)
      fail_input("the shape [{}] is too large: the limit is {} elements", listed(shape), input_limits.tensor_elements);
    empty |= dimension == 0;
  }
  return empty ? 0 : count;
}

std::int64_t element_count(const Shape& shape, std::size_t begin, std::size_t end) {
  return element_count(std::span(shape).subspan(begin, end - begin));
}

std::string shape_text(const Shape& shape) { return text("[{}]", listed(shape)); }

Shape strides_of(const Shape& shape) {
  Shape strides(shape.size(), 1);
  for (std::size_t axis = shape.size(); axis > 1; --axis) strides[axis - 2] = strides[axis - 1] * shape[axis - 1];
  return strides;
}

std::size_t resolve_axis(std::int64_t axis, std::size_t rank) {
  const auto count = static_cast<std::int64_t>(rank);
  if (axis < -count || axis >= count) fail_input("axis {} is out of range for rank {}", axis, rank);
  return axis < 0 ? axis + count : axis;
}

Shape inverse_permutation(const Shape& permutation) {
  Shape inverse(permutation.size());
  for (std::int64_t axis = 0; axis < std::ssize(permutation); ++axis) inverse[permutation[axis]] = axis;
  return inverse;
}

Shape all_axes(std::size_t rank) {
  Shape axes(rank);
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

std::vector<bool> axis_mask(const Shape& axes, std::size_t rank) {
  std::vector<bool> mask(rank);
  for (const std::int64_t axis : axes) {
    if (mask[resolve_axis(axis, rank)]) fail_input("axis {} is named twice", axis);
    mask[resolve_axis(axis, rank)] = true;
  }
  return mask;
}

Shape broadcast_shape(const Shape& left, const Shape& right) {
  Shape result = left.size() >= right.size() ? left : right;
  const Shape& shorter = left.size() >= right.size() ? right : left;
  for (std::size_t axis = 0; axis < shorter.size(); ++axis) {
    std::int64_t& dimension = result[result.size() - shorter.size() + axis];
    if (dimension == 1) dimension = shorter[axis];
    if (shorter[axis] != 1 && shorter[axis] != dimension) {
      fail_input("the shapes {} and {} do not broadcast", shape_text(left), shape_text(right));
    }
  }
  return result;
}

Shape broadcast_strides(const Shape& from, const Shape& to) {
  if (broadcast_shape(from, to) != to) {
    fail_input("the shape {} does not broadcast to {}", shape_text(from), shape_text(to));
  }
  Shape strides = strides_of(from);
  for (std::size_t axis = 0; axis < from.size(); ++axis) strides[axis] *= from[axis] == 1 ? 0 : 1;
  strides.insert(strides.begin(), to.size() - from.size(), 0);
  return strides;
}

Shape even_parts(std::int64_t length, std::int64_t count) {
  const std::int64_t even = divide_up(length, count);
  Shape parts(count);
  for (std::int64_t i = 0; i < count; ++i) parts[i] = std::clamp<std::int64_t>(length - i * even, 0, even);
  return parts;
}

}  // namespace qfuse
