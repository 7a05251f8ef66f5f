#include <cmath>

#include "core/convert.h"
#include "core/shape.h"
#include "runtime/registry.h"

namespace qfuse::runtime {
namespace {

/// Gaussian elimination with partial pivoting, which overwrites the matrix.
double determinant(double* matrix, std::int64_t size) {
  const auto row = [&](std::int64_t index) { return matrix + index * size; };
  double result = 1;
  for (std::int64_t k = 0; k < size; ++k) {
    std::int64_t pivot = k;
    for (std::int64_t i = k + 1; i < size; ++i) {
      if (std::abs(row(i)[k]) > std::abs(row(pivot)[k]) || std::isnan(row(i)[k])) pivot = i;
    }
    if (row(pivot)[k] == 0) return 0;
    if (pivot != k) {
      std::swap_ranges(row(k), row(k + 1), row(pivot));
      result = -result;
    }
    result *= row(k)[k];
    for (std::int64_t i = k + 1; i < size; ++i) {
      const double factor = row(i)[k] / row(k)[k];
      for (std::int64_t j = k + 1; j < size; ++j) row(i)[j] -= factor * row(k)[j];
    }
  }
  return result;
}

void determinants(Call& call) {
  const Tensor& input = call.input(0);
  const Shape& shape = input.shape();
  if (shape.size() < 2 || shape.end()[-2] != shape.back()) {
    fail_input("expected square matrices, found the shape {}", shape_text(shape));
  }
  std::vector<double> matrices = to_vector<double>(input);
  Tensor results = call.temporary(ElementType::float64, Shape(shape.begin(), shape.end() - 2));
  double* next = matrices.data();
  for (double& result : results.values<double>()) {
    result = determinant(next, shape.back());
    next += shape.back() * shape.back();
  }
  call.set_output(converted(results, input.type()));
}

constexpr OpEntry kDeterminantOps[] = {{"Det", stateless<determinants>}};

}  // namespace

std::span<const OpEntry> determinant_ops() { return kDeterminantOps; }

}  // namespace qfuse::runtime
