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

  /// Whether the input can be rounded to 8 bits in the same blocks.
  bool allows_integer_input() const { return block_size % 16 == 0 && block_size <= kLargestIntegerBlock; }

  static constexpr std::int64_t kLargestIntegerBlock = 256;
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
  /// Each block of each input row is rounded to int8 at its own scale, and multiplied on integers. That gives the same
  /// bits on every instruction set. Otherwise the result is that of convolve() on the dequantized weights.
  bool integer_input;
  int width;  // of a panel of outputs
  std::int64_t words_per_column;
  std::shared_ptr<std::byte> words;      // [panel][word][column], as in CodeBlock
  std::vector<float> scales;             // [panel][block][column]
  std::vector<float> zero_points;        // the same, or a single row if they are all equal
  std::vector<std::uint8_t> zero_codes;  // the zero points again, if `integer_input` is set: a single row reads less
};

BlockedFilter pack_blocked(const Isa& isa, const BlockedShape& shape, const BlockedWeights& weights,
                           bool integer_input);

/// `bias` is empty, or has a value per output.
void multiply(Context& context, std::int64_t rows, const float* input, const BlockedFilter& filter,
              std::span<const float> bias, float* output);

}  // namespace qfuse::kernels
