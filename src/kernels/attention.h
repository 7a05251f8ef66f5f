// Softmax(query * key * scale + mask) * value, a few keys at a time, so that no memory grows with queries times keys.
// Keys that a query cannot see are not read.
#pragma once

#include <span>

#include "kernels/context.h"

namespace qfuse::kernels {

/// The first rows of a cache, which attend() is to copy: it reads them anyway.
struct PastRows {
  const float* from;
  float* to;
};

struct AttentionHead {
  MatrixView query;  // [queries, depth], with adjacent columns
  MatrixView key;    // [keys, depth]
  MatrixView value;  // [keys, width]
  MatrixView mask;   // [queries, keys], with adjacent columns; its values may be null
  float* output;     // [queries, width]
  std::int64_t output_stride;
  std::int64_t keys;
  std::int64_t first_place;  // of the first query among the keys, if the attention is causal
  std::int64_t past;         // so many rows of `key` and `value`, which are dense then, still lie in these:
  PastRows past_keys, past_values;
};

/// No size is 0.
struct Attention {
  std::int64_t queries, depth, width;
  float scale;
  bool nan_as_zero;        // a query whose weights are NaN, because it may attend to nothing, gets weights of 0
  std::int64_t group = 1;  // so many neighbouring heads have the same keys, values and past
  float softcap = 0;       // unless 0, a score is softcap * tanh(score / softcap), before its mask
  /// Unless 0, a query sees only so many keys, of which the last is at its own place.
  std::int64_t window = 0;
  /// Where that is faster, the products may take 16-bit integers, whose error is about a thousandth of the result.
  bool allows_shorts = false;
};

/// The window of plain causal attention.
inline constexpr std::int64_t kWholePast = INT32_MAX;

void attend(Context& context, const Attention& attention, std::span<const AttentionHead> heads);

}  // namespace qfuse::kernels
