// Products of float rows with weights of 2, 4 or 8 bits that have a scale per block of their depth. The weights stay
// at their size, and are widened a slice at a time into the L1 cache, or for a single row in registers.
#pragma once

#include "kernels/context.h"
#include "kernels/filter.h"

namespace qfuse::kernels {

struct BlockedShape {
  std::int64_t outputs;
  std::int64_t depth;
  std::int64_t block_size;  // the last block may be short
  int bits;

  std::int64_t blocks() const { return (depth - 1) / block_size + 1; }

  /// Whether blocks end where the packed words do.
  bool can_be_packed() const { return blocks() == 1 || block_size % (32 / bits) == 0; }
};

/// A weight is (value - zero point) * scale.
struct BlockedWeights {
  const std::byte* values;  // one to a byte
  bool is_signed;
  WeightStrides strides;
  const float* scales;
  const float* zero_points;
  WeightStrides block_strides;  // of the scales and zero points; `input` steps from block to block
  /// In place of one to a byte, each output has adjacent unsigned codes, the first in the low bits of its byte.
  bool shares_bytes = false;
};

struct BlockedFilter {
  BlockedShape shape;
  int width;  // of a panel of outputs
  std::int64_t words_per_column;
  std::shared_ptr<std::byte> words;  // [panel][word][column], as in CodeBlock
  std::vector<float> scales;         // [panel][block][column]
  std::vector<float> zero_points;    // the same, or a single row if they are all equal
};

BlockedFilter pack_blocked(const Isa& isa, const BlockedShape& shape, const BlockedWeights& weights);

/// Fills the zeroed words of a panel, as in CodeBlock, from weights that share bytes.
void pack_words(const BlockedShape& shape, const BlockedWeights& weights, std::int64_t first_column, std::int64_t width,
                std::span<std::uint32_t> words);

/// Gives the result of convolve() on the dequantized weights. `bias` is empty, or has a value per output.
void multiply(Context& context, std::int64_t rows, const float* input, const BlockedFilter& filter,
              std::span<const float> bias, float* output);

}  // namespace qfuse::kernels
