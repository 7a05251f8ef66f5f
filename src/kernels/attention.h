// Softmax(query * key * scale + mask) * value, a block of queries at a time, so that the scores stay in the cache.
#pragma once

#include <span>

#include "kernels/context.h"

namespace qfuse::kernels {

/// Strides count floats.
struct MatrixView {
  const float* values;
  std::int64_t row_stride;
  std::int64_t column_stride = 1;
};

struct AttentionHead {
  MatrixView query;  // [queries, depth], with adjacent columns
  MatrixView key;    // [depth, keys]
  MatrixView value;  // [keys, width]
  MatrixView mask;   // [queries, keys], with adjacent columns; its values may be null
  float* output;     // [queries, width]
  std::int64_t output_stride;
};

/// No size is 0.
struct Attention {
  std::int64_t queries, keys, depth, width;
  float scale;
  bool nan_as_zero;  // a query whose weights are NaN, because it may attend to nothing, gets weights of 0
};

void attend(Context& context, const Attention& attention, std::span<const AttentionHead> heads);

}  // namespace qfuse::kernels
