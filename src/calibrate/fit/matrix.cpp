#include "calibrate/fit/matrix.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "core/error.h"
#include "kernels/conv.h"

namespace qfuse::calibrate {
namespace {

constexpr std::int64_t kBlock = 128;

/// Factorizes the diagonal block at `first`, whose earlier columns have been taken off.
void factorize_block(Matrix& matrix, std::int64_t first, std::int64_t size, float least_pivot) {
  for (std::int64_t i = first; i < first + size; ++i) {
    for (std::int64_t j = first; j <= i; ++j) {
      double sum = matrix[i][j];
      for (std::int64_t k = first; k < j; ++k) sum -= static_cast<double>(matrix[i][k]) * matrix[j][k];
      matrix[i][j] = static_cast<float>(i == j ? std::sqrt(std::max<double>(sum, least_pivot)) : sum / matrix[j][j]);
    }
  }
}

Matrix inverse_of_block(const Matrix& factor, std::int64_t first, std::int64_t size) {
  Matrix inverse(size, size);
  for (std::int64_t i = 0; i < size; ++i) {
    const float* row = factor[first + i] + first;
    inverse[i][i] = 1;
    for (std::int64_t k = 0; k < i; ++k) {
      for (std::int64_t j = 0; j <= k; ++j) inverse[i][j] -= row[k] * inverse[k][j];
    }
    for (std::int64_t j = 0; j <= i; ++j) inverse[i][j] /= row[i];
  }
  return inverse;
}

void assign(Matrix& target, const Matrix& block, std::int64_t row, std::int64_t column) {
  for (std::int64_t i = 0; i < block.rows(); ++i) std::copy_n(block[i], block.columns(), target[row + i] + column);
}

}  // namespace

Matrix::Matrix(const MatrixView& view) : Matrix(view.rows, view.columns) {
  if (view.column_stride == 1) {
    for (std::int64_t i = 0; i < rows_; ++i) std::copy_n(view.data + i * view.row_stride, columns_, (*this)[i]);
    return;
  }
  constexpr std::int64_t kTile = 16;
  for (std::int64_t start = 0; start < columns_; start += kTile) {
    for (std::int64_t i = 0; i < rows_; ++i) {
      for (std::int64_t j = start; j < std::min(start + kTile, columns_); ++j) (*this)[i][j] = view(i, j);
    }
  }
}

void Matrix::add(const Matrix& other, float factor, std::int64_t row, std::int64_t column) {
  for (std::int64_t i = 0; i < other.rows(); ++i) {
    float* target = (*this)[row + i] + column;
    for (std::int64_t j = 0; j < other.columns(); ++j) target[j] += factor * other[i][j];
  }
}

void Matrix::keep_columns(std::int64_t count) {
  if (count == columns_) return;
  for (std::int64_t i = 1; i < rows_; ++i) std::memmove(values_.data() + i * count, (*this)[i], count * sizeof(float));
  columns_ = count;
}

Matrix multiply(kernels::Context& context, const MatrixView& left, const MatrixView& right) {
  ensure(left.columns == right.rows, "the matrices fit");
  Matrix result(left.rows, right.columns);
  if (left.rows == 0 || left.columns == 0 || right.columns == 0) return result;
  const bool contiguous = left.column_stride == 1 && left.row_stride == left.columns;
  const Matrix copy = contiguous ? Matrix() : Matrix(left);
  const kernels::FloatFilter filter =
      pack_filter(context.isa(), {.outputs = right.columns, .inputs = right.rows}, right.data,
                  {.output = right.column_stride, .input = right.row_stride, .tap = 0});
  convolve(context, {.batch = left.rows}, contiguous ? left.data : copy[0], filter, {}, result[0]);
  return result;
}

Matrix lower_gram(kernels::Context& context, const MatrixView& x) {
  Matrix gram(x.rows, x.rows);
  for (std::int64_t first = 0; first < x.rows; first += kBlock) {
    const MatrixView strip = x.row_block(first, std::min(kBlock, x.rows - first));
    assign(gram, multiply(context, x.row_block(first, x.rows - first), strip.transposed()), first, first);
  }
  return gram;
}

void factorize(kernels::Context& context, Matrix& matrix, float least_pivot) {
  const MatrixView all = matrix.view();
  for (std::int64_t first = 0; first < all.rows; first += kBlock) {
    const std::int64_t size = std::min(kBlock, all.rows - first), next = first + size;
    if (first > 0) {
      matrix.add(multiply(context, all.block(first, 0, all.rows - first, first),
                          all.block(first, 0, size, first).transposed()),
                 -1, first, first);
    }
    factorize_block(matrix, first, size, least_pivot);
    if (next == all.rows) break;
    const Matrix inverse = inverse_of_block(matrix, first, size);
    assign(matrix, multiply(context, all.block(next, first, all.rows - next, size), inverse.view().transposed()), next,
           first);
  }
}

void solve_lower(kernels::Context& context, const Matrix& factor, Matrix& right) {
  for (std::int64_t first = 0; first < factor.rows(); first += kBlock) {
    const std::int64_t size = std::min(kBlock, factor.rows() - first), next = first + size;
    const Matrix solved =
        multiply(context, inverse_of_block(factor, first, size).view(), right.view().row_block(first, size));
    assign(right, solved, first, 0);
    right.add(multiply(context, factor.view().block(next, first, factor.rows() - next, size), solved.view()), -1, next);
  }
}

}  // namespace qfuse::calibrate
