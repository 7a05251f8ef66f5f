// Dense float matrices, multiplied by our own kernels: Eigen in a portable binary would run at SSE2 speed.
#pragma once

#include <span>
#include <vector>

#include "core/allocation.h"
#include "kernels/context.h"
#include "qfuse/tensor.h"

namespace qfuse::calibrate {

struct MatrixView {
  const float* data;
  std::int64_t rows;
  std::int64_t columns;
  std::int64_t row_stride = columns;
  std::int64_t column_stride = 1;

  float operator()(std::int64_t row, std::int64_t column) const {
    return data[row * row_stride + column * column_stride];
  }
  MatrixView transposed() const { return {data, columns, rows, column_stride, row_stride}; }
  MatrixView block(std::int64_t row, std::int64_t column, std::int64_t height, std::int64_t width) const {
    return {data + row * row_stride + column * column_stride, height, width, row_stride, column_stride};
  }
  MatrixView row_block(std::int64_t row, std::int64_t height) const { return block(row, 0, height, columns); }
};

float dot(const float* left, const float* right, std::int64_t count);
void add_multiple(const float* values, float factor, std::int64_t count, float* sums);

/// A float32 weight matrix, with a row for each output channel.
MatrixView channels_of(const Tensor& weight, std::size_t channel_axis);

/// Row-major. A new one holds zeros.
class Matrix {
 public:
  Matrix() = default;
  Matrix(std::int64_t rows, std::int64_t columns)
      : rows_(rows), columns_(columns), values_(allocate_bytes(byte_size())) {}
  explicit Matrix(const MatrixView& view);
  Matrix(const Matrix& other) : Matrix(other.view()) {}
  Matrix(Matrix&&) = default;
  Matrix& operator=(const Matrix& other) { return *this = Matrix(other); }
  Matrix& operator=(Matrix&&) = default;
  ~Matrix() = default;

  std::int64_t rows() const { return rows_; }
  std::int64_t columns() const { return columns_; }
  float* operator[](std::int64_t row) { return data() + row * columns_; }
  const float* operator[](std::int64_t row) const { return data() + row * columns_; }
  std::span<float> row(std::int64_t index) { return {(*this)[index], static_cast<std::size_t>(columns_)}; }
  MatrixView view() const { return {data(), rows_, columns_}; }

  /// Adds `factor` times `other` to the block that starts at (row, column).
  void add(const MatrixView& other, float factor, std::int64_t row = 0, std::int64_t column = 0);

  /// Drops the columns from `count` on.
  void keep_columns(std::int64_t count);

 private:
  float* data() const { return reinterpret_cast<float*>(values_.get()); }
  std::size_t byte_size() const { return rows_ * columns_ * sizeof(float); }

  std::int64_t rows_ = 0;
  std::int64_t columns_ = 0;
  std::shared_ptr<std::byte> values_;
};

/// Adds `factor` times the product to the block of `target` that starts at (row, column), and that overlaps neither
/// operand. `left` is copied unless each of its rows is contiguous.
void add_product(const kernels::Context& context, const MatrixView& left, const MatrixView& right, float factor,
                 Matrix& target, std::int64_t row = 0, std::int64_t column = 0);

Matrix multiply(const kernels::Context& context, const MatrixView& left, const MatrixView& right);

/// The lower triangle of x times its transpose. What lies above the diagonal is not to be read.
Matrix lower_gram(const kernels::Context& context, const MatrixView& x);

/// Replaces the lower triangle of a symmetric matrix by its Cholesky factor L. No pivot is let under `least_pivot`,
/// so rounding cannot make a damped matrix fail.
void factorize(const kernels::Context& context, Matrix& matrix, float least_pivot);

/// Replaces `right` by the solution of L x = right.
void solve_lower(const kernels::Context& context, const Matrix& factor, Matrix& right);

}  // namespace qfuse::calibrate
