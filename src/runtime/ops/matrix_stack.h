#pragma once

#include "core/shape.h"
#include "core/strided.h"
#include "runtime/operator.h"

namespace qfuse::runtime {

/// A stack of float32 matrices, read in place.
struct Stack {
  const float* values;
  Shape shape, strides;
  std::int64_t repeats = 1;  // of each entry of the axis before the matrices

  /// As if `tensor` were transposed by `order`, unless that is empty.
  explicit Stack(const Tensor& tensor, const Shape& order = {})
      : values(tensor.values<float>().data()), shape(tensor.shape()), strides(strides_of(shape)) {
    if (order.empty()) return;
    if (order.size() != shape.size())
      fail_input("perm {} does not fit the shape {}", shape_text(order), shape_text(shape));
    shape = permuted(shape, order);
    strides = permuted(strides, order);
  }

  std::int64_t rows() const { return shape.end()[-2]; }
  std::int64_t columns() const { return shape.back(); }

  void repeat_heads(std::int64_t times) {
    if (times == 1) return;
    if (shape.size() < 3) fail_input("expected heads, found the shape {}", shape_text(shape));
    shape.end()[-3] = element_count(Shape{shape.end()[-3], repeats = times});
  }

  /// The shape with another size of matrix.
  Shape resized(std::int64_t new_rows, std::int64_t new_columns) const {
    Shape result = shape;
    result.end()[-2] = new_rows;
    result.back() = new_columns;
    return result;
  }

  /// The offset of matrix `index` of a stack of the shape `whole`, to which this one is broadcast.
  std::int64_t offset(std::int64_t index, const Shape& whole) const {
    std::int64_t result = 0;
    for (std::int64_t axis = -3; axis >= -std::ssize(shape); index /= whole.end()[axis--])
      result += index % whole.end()[axis] / (axis == -3 ? repeats : 1) * stride(axis);
    return result;
  }

  /// An axis of length 1 repeats.
  std::int64_t stride(std::int64_t axis) const {
    return -axis > std::ssize(shape) || shape.end()[axis] == 1 ? 0 : strides.end()[axis];
  }

  kernels::MatrixView matrix(std::int64_t index, const Shape& whole) const {
    return {values + offset(index, whole), stride(-2), stride(-1)};
  }
};

}  // namespace qfuse::runtime
