#include "calibrate/fit/matrix.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

#include "core/error.h"
#include "core/planes.h"
#include "core/shape.h"
#include "kernels/clones.h"
#include "kernels/conv.h"

namespace qfuse::calibrate {
namespace {

constexpr std::int64_t kBlock = 128;

/// The work on the diagonal is not shared, and grows with the square of this. Long rows need wide blocks all the same.
std::int64_t diagonal_block(std::int64_t rows) { return rows > 8 * kBlock ? kBlock : kBlock / 2; }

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
    for (std::int64_t k = 0; k < i; ++k) add_multiple(inverse[k], -row[k], k + 1, inverse[i]);
    for (std::int64_t j = 0; j <= i; ++j) inverse[i][j] /= row[i];
  }
  return inverse;
}

void assign(Matrix& target, const Matrix& block, std::int64_t row, std::int64_t column) {
  for (std::int64_t i = 0; i < block.rows(); ++i) std::copy_n(block[i], block.columns(), target[row + i] + column);
}

/// Each thread packs a piece of `right` that stays in its L2 cache, and runs rows of `left` past it. Only the depth of
/// the pieces sets the order of a sum, so the threads do not change the result.
class Product {
 public:
  Product(const MatrixView& left, const MatrixView& right, float factor, Matrix& target, std::int64_t row,
          std::int64_t column)
      : left_(left), right_(right), factor_(factor), target_(target), row_(row), column_(column) {
    ensure(left.columns == right.rows, "the matrices fit");
    if (left.column_stride != 1 || left.row_stride < left.columns) left_ = (left_copy_ = Matrix(left)).view();
  }

  void add(const kernels::Context& context, bool lower_only) const {
    if (left_.rows == 0 || left_.columns == 0 || right_.columns == 0) return;
    const std::int64_t width = lower_only ? kBlock : kBlock * std::clamp<std::int64_t>(kDepth / left_.columns, 1, 8);
    const std::int64_t strips = divide_up(right_.columns, width);
    const std::int64_t bands =
        strips / 4 >= context.threads() ? 1 : std::min<std::int64_t>(context.threads(), left_.rows);
    const std::int64_t cost = left_.rows / bands * left_.columns * std::min(width, right_.columns) / 16;
    context.parallel_for(bands * strips, cost, [&](std::int64_t begin, std::int64_t end) {
      kernels::Context own(context.isa());
      for (std::int64_t task = begin; task < end; ++task) {
        // From both ends in turn, since those of a triangle get shorter.
        const std::int64_t turn = task % strips, strip = turn % 2 == 0 ? turn / 2 : strips - 1 - turn / 2;
        const std::int64_t column = strip * width, top = lower_only ? column : 0, band = task / strips;
        add_block(own, top + (left_.rows - top) * band / bands, top + (left_.rows - top) * (band + 1) / bands, column,
                  std::min(width, right_.columns - column));
      }
    });
  }

 private:
  static constexpr std::int64_t kDepth = 768;

  void add_block(kernels::Context& context, std::int64_t top, std::int64_t bottom, std::int64_t column,
                 std::int64_t width) const {
    const std::int64_t most_rows = width > kBlock ? 60 : 240;
    Matrix sums(std::min(most_rows, bottom - top), width);
    for (std::int64_t first = 0; first < left_.columns && top < bottom; first += kDepth) {
      const std::int64_t depth = std::min(kDepth, left_.columns - first);
      // The rows of `left` are taken as the windows of one long line, so they need not be contiguous.
      const kernels::FloatFilter filter =
          pack_filter(context.isa(), {.outputs = width, .taps = depth, .adjacent_taps = depth},
                      right_.block(first, column, depth, width).data,
                      {.output = right_.column_stride, .input = 0, .tap = right_.row_stride});
      for (std::int64_t row = top; row < bottom; row += most_rows) {
        const std::int64_t rows = std::min(most_rows, bottom - row), stride = left_.row_stride;
        const kernels::WindowAxis line{(rows - 1) * stride + depth, rows, depth, stride};
        convolve(context, {.axes = {line}}, left_.block(row, first, rows, depth).data, filter, {}, sums[0]);
        target_.add(sums.view().row_block(0, rows), factor_, row_ + row, column_ + column);
      }
    }
  }

  MatrixView left_, right_;
  Matrix left_copy_;
  float factor_;
  Matrix& target_;
  std::int64_t row_, column_;
};

QFUSE_FOR_EACH_WIDTH float wide_dot(const float* left, const float* right, std::int64_t count) {
  constexpr std::int64_t kLanes = 32;
  float lanes[kLanes] = {};
  std::int64_t done = 0;
  for (; done + kLanes <= count; done += kLanes) {
    for (std::int64_t i = 0; i < kLanes; ++i) lanes[i] += left[done + i] * right[done + i];
  }
  return std::inner_product(left + done, left + count, right + done, std::reduce(lanes, lanes + kLanes));
}

QFUSE_FOR_EACH_WIDTH void wide_add_multiple(const float* values, float factor, std::int64_t count,
                                            float* __restrict sums) {
  for (std::int64_t i = 0; i < count; ++i) sums[i] += factor * values[i];
}

}  // namespace

float dot(const float* left, const float* right, std::int64_t count) { return wide_dot(left, right, count); }

void add_multiple(const float* values, float factor, std::int64_t count, float* sums) {
  wide_add_multiple(values, factor, count, sums);
}

MatrixView channels_of(const Tensor& weight, std::size_t channel_axis) {
  ensure(weight.rank() == 2 && channel_axis < 2, "the weight is a matrix");
  const MatrixView stored{weight.values<float>().data(), weight.shape()[0], weight.shape()[1]};
  return channel_axis == 0 ? stored : stored.transposed();
}

Matrix::Matrix(const MatrixView& view)
    : rows_(view.rows), columns_(view.columns), values_(allocate_unset(byte_size())) {
  if (byte_size() == 0) return;
  copy_plane(reinterpret_cast<const std::byte*>(view.data),
             {sizeof(float), rows_, columns_, view.row_stride, view.column_stride}, values_.get());
}

void Matrix::add(const MatrixView& other, float factor, std::int64_t row, std::int64_t column) {
  ensure(other.column_stride == 1, "the rows are contiguous");
  for (std::int64_t i = 0; i < other.rows; ++i)
    add_multiple(other.row_block(i, 1).data, factor, other.columns, (*this)[row + i] + column);
}

void Matrix::keep_columns(std::int64_t count) {
  if (count == columns_) return;
  for (std::int64_t i = 1; i < rows_; ++i) std::memmove(data() + i * count, (*this)[i], count * sizeof(float));
  columns_ = count;
}

void add_product(const kernels::Context& context, const MatrixView& left, const MatrixView& right, float factor,
                 Matrix& target, std::int64_t row, std::int64_t column) {
  Product(left, right, factor, target, row, column).add(context, /*lower_only=*/false);
}

Matrix multiply(const kernels::Context& context, const MatrixView& left, const MatrixView& right) {
  Matrix result(left.rows, right.columns);
  add_product(context, left, right, 1, result);
  return result;
}

Matrix lower_gram(const kernels::Context& context, const MatrixView& x) {
  Matrix gram(x.rows, x.rows);
  Product(x, x.transposed(), 1, gram, 0, 0).add(context, /*lower_only=*/true);
  return gram;
}

void factorize(const kernels::Context& context, Matrix& matrix, float least_pivot) {
  const MatrixView all = matrix.view();
  for (std::int64_t first = 0, block = diagonal_block(all.rows); first < all.rows; first += block) {
    const std::int64_t size = std::min(block, all.rows - first), next = first + size;
    add_product(context, all.block(first, 0, all.rows - first, first), all.block(first, 0, size, first).transposed(),
                -1, matrix, first, first);
    factorize_block(matrix, first, size, least_pivot);
    if (next == all.rows) break;
    const Matrix inverse = inverse_of_block(matrix, first, size);
    assign(matrix, multiply(context, all.block(next, first, all.rows - next, size), inverse.view().transposed()), next,
           first);
  }
}

void solve_lower(const kernels::Context& context, const Matrix& factor, Matrix& right) {
  for (std::int64_t first = 0, block = diagonal_block(factor.rows()); first < factor.rows(); first += block) {
    const std::int64_t size = std::min(block, factor.rows() - first), next = first + size;
    const Matrix solved =
        multiply(context, inverse_of_block(factor, first, size).view(), right.view().row_block(first, size));
    assign(right, solved, first, 0);
    add_product(context, factor.view().block(next, first, factor.rows() - next, size), solved.view(), -1, right, next);
  }
}

}  // namespace qfuse::calibrate
