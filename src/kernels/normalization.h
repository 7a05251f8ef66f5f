// Softmax and normalization over the rows of a matrix of bytes. Their sums are exact integers, and the result is
// within one step of dequantize, float op, quantize.
#pragma once

#include <span>

#include "kernels/elementwise.h"

namespace qfuse::kernels {

struct Rows {
  std::int64_t count;
  std::int64_t length;
};

void softmax(const Context& context, Rows rows, const ByteInput& input, const ByteOutput& output);

/// Element i of the matrix takes entry `i / run` of the gains and shifts, which repeat. Both have one size, and
/// cover whole rows.
struct Normalization {
  std::span<const float> gains;
  std::span<const float> shifts;
  std::int64_t run;
  float epsilon;
};

/// (x - mean) / sqrt(variance + epsilon) * gain + shift, by the moments of each row.
void normalize(const Context& context, Rows rows, const Normalization& terms, const ByteInput& input,
               const ByteOutput& output);

}  // namespace qfuse::kernels
