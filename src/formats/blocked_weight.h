// A weight matrix with a scale for each block of inputs of each output channel.
#pragma once

#include <optional>

#include "core/shape.h"
#include "formats/weight_format.h"

namespace qfuse::formats {

/// real = (code - zero_point) * scale, with unsigned codes.
struct BlockParams {
  float scale = 1;
  std::int32_t zero_point = 0;

  std::int32_t code_of(float value, const BlockFormat& format) const {
    return quantize_value(value, scale, zero_point, {0, format.last_code()});
  }
  float value_of(std::int32_t code) const { return static_cast<float>(code - zero_point) * scale; }
};

/// Packed channel by channel, as MatMulNBits and GatherBlockQuantized take it. A channel's last block may be short.
/// Threads may fill different channels at once. Copies share their elements.
class BlockedWeight {
 public:
  BlockedWeight(std::int64_t channels, std::int64_t depth, BlockFormat format);

  /// Takes tensors that are packed already, in any shape. Empty if their types or sizes do not fit.
  static std::optional<BlockedWeight> adopt(std::int64_t channels, std::int64_t depth, BlockFormat format,
                                            const Tensor& codes, const Tensor& scales, const Tensor* zero_points);

  std::int64_t channels() const { return channels_; }
  std::int64_t depth() const { return depth_; }
  std::int64_t blocks() const { return divide_up(depth_, format_.block_size); }
  const BlockFormat& format() const { return format_; }

  /// uint8 [channels, blocks, bytes of a block].
  const Tensor& codes() const { return codes_; }
  /// float32 [channels, blocks].
  const Tensor& scales() const { return scales_; }
  /// uint8 [channels, bytes of a channel's zero points], or null.
  const Tensor* zero_points() const { return format_.zero_points ? &zero_points_ : nullptr; }

  /// Rounds the block's `values` to nearest. Values that lie on the block's grid are kept exactly.
  void set_block(std::int64_t channel, std::int64_t block, BlockParams params, std::span<const float> values);

  void set_params(std::int64_t channel, std::int64_t block, BlockParams params);
  BlockParams params(std::int64_t channel, std::int64_t block) const;

  void set_code(std::int64_t channel, std::int64_t row, std::int32_t code) {
    set_field(codes_.bytes() + channel * channel_bytes_, row, format_.bits, code);
  }
  std::int32_t code(std::int64_t channel, std::int64_t row) const {
    return field(codes_.bytes() + channel * channel_bytes_, row, format_.bits);
  }

  /// uint8 [channels, rows] of the codes from `channel` and `row` on. `row` is a multiple of 4.
  Tensor tile(std::int64_t channel, std::int64_t channels, std::int64_t row, std::int64_t rows) const;

  /// float32 [channels, depth].
  Tensor dequantized() const;

  /// See stored_like().
  BlockedWeight stored_like(const Tensor& source) const;

  /// Fields of 2, 4 or 8 bits, the first in the low bits of its byte. A value keeps its low bits.
  static std::int32_t field(const std::byte* packed, std::int64_t index, int bits) {
    return std::to_integer<std::int32_t>(packed[index * bits >> 3] >> (index * bits & 7)) & ((1 << bits) - 1);
  }
  static void set_field(std::byte* packed, std::int64_t index, int bits, std::int32_t value) {
    const std::int32_t shift = static_cast<std::int32_t>(index * bits & 7), mask = ((1 << bits) - 1) << shift;
    std::byte& target = packed[index * bits >> 3];
    target = (target & static_cast<std::byte>(~mask)) | static_cast<std::byte>(value << shift & mask);
  }

  /// The same for all fields from `packed` on, many times faster. pack() clears the rest of its last byte.
  static void pack(std::span<const std::uint8_t> values, int bits, std::byte* packed);
  static void unpack(const std::byte* packed, int bits, std::span<std::uint8_t> values);

 private:
  BlockedWeight() = default;

  std::int64_t channels_ = 0, depth_ = 0, channel_bytes_ = 0;
  BlockFormat format_;
  Tensor codes_, scales_, zero_points_;
};

/// A matrix in parts, each of which has the next output channels.
using PartedWeight = std::vector<BlockedWeight>;

}  // namespace qfuse::formats
