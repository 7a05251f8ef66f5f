// The scalar reference of the micro-kernels of attention.
#pragma once

#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

#include "kernels/microkernels.h"

namespace qfuse::kernels::scalar {

inline float element(const MatrixView& matrix, std::ptrdiff_t row, std::ptrdiff_t column) {
  return matrix.values[row * matrix.row_stride + column * matrix.column_stride];
}

/// As attend_row, for any number of keys and any strides.
inline void attend_strided(const QueryRow& row, std::ptrdiff_t query_stride, std::ptrdiff_t mask_stride) {
  std::vector<float> scores(row.count);
  float peak = std::numeric_limits<float>::lowest();
  for (int key = 0; key < row.count; ++key) {
    float score = 0;
    for (std::ptrdiff_t i = 0; i < row.depth; ++i) score += row.query[i * query_stride] * element(row.keys, key, i);
    score = row.softcap == 0 ? score * row.scale : row.softcap * std::tanh(score * row.scale / row.softcap);
    peak = std::max(peak, scores[key] = score + (row.mask ? row.mask[key * mask_stride] : 0));
  }
  std::fill_n(row.results, row.width + 2, 0.0F);
  row.results[row.width] = peak;
  for (int key = 0; key < row.count; ++key) {
    const float weight = std::exp(scores[key] - peak);
    for (std::ptrdiff_t i = 0; i < row.width; ++i) row.results[i] += weight * element(row.values, key, i);
    row.results[row.width + 1] += weight;
  }
}

inline void attend_row(const QueryRow& row) { attend_strided(row, 1, 1); }

template <int Lanes>
void attend_panel(const QueryPanel& panel) {
  const std::ptrdiff_t lanes = std::ptrdiff_t{panel.vectors} * Lanes;
  std::vector<float> sums(panel.width + 2);
  for (std::ptrdiff_t lane = 0; lane < lanes; ++lane) {
    const std::int32_t first = panel.first_keys[lane];
    const auto from_first = [&](MatrixView matrix) {
      if (matrix.values) matrix.values += first * matrix.row_stride;
      return matrix;
    };
    const MatrixView mask = from_first(panel.mask);
    attend_strided({panel.queries + lane, panel.depth, panel.width, from_first(panel.keys), from_first(panel.values),
                    panel.end_keys[lane] - first, mask.values ? mask.values + lane * mask.column_stride : nullptr, 1,
                    panel.softcap, sums.data()},
                   lanes, mask.row_stride);
    const bool clears = panel.nan_as_zero && !(sums.back() > 0);
    for (std::ptrdiff_t i = 0; i < panel.width; ++i)
      panel.results[i * lanes + lane] = clears ? 0 : sums[i] / sums.back();
  }
}

}  // namespace qfuse::kernels::scalar
