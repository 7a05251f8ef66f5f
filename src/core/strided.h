// Walks over tensors through strides: the one loop behind transposing, slicing, broadcasting and reducing.
#pragma once

#include <array>
#include <span>

#include "core/function_ref.h"
#include "qfuse/tensor.h"

namespace qfuse {

inline constexpr std::size_t kMaxWalkOperands = 3;

/// A stretch of the innermost axis. Everything is counted in elements.
struct Run {
  std::int64_t position;  // of the run's first element, in row-major order of the walked shape
  std::int64_t length;
  std::array<std::int64_t, kMaxWalkOperands> offset;
  std::array<std::int64_t, kMaxWalkOperands> step;
};

/// Visits `shape` in row-major order with one set of strides per operand. Axes are merged where every operand
/// allows it, so that runs are as long as they can be.
void for_each_run(const Shape& shape, std::span<const Shape> strides, FunctionRef<void(const Run&)> visit);

/// Fills `target` from `source`, reading at `offset` plus the target's index times `strides`.
/// Threads may each take one `part` of so many.
void copy_strided(const Tensor& source, std::int64_t offset, const Shape& strides, Tensor& target,
                  std::int64_t part = 0, std::int64_t parts = 1);

/// Element i is `values[permutation[i]]`.
Shape permuted(const Shape& values, const Shape& permutation);

Tensor transposed(const Tensor& source, const Shape& permutation);

/// Calls `visit(channel, begin, end)` for each stretch of elements that share their index on `axis`.
void for_each_channel_run(const Shape& shape, std::size_t axis,
                          FunctionRef<void(std::int64_t, std::int64_t, std::int64_t)> visit);

}  // namespace qfuse
