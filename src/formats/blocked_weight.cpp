#include "formats/blocked_weight.h"

#include <array>

#include "core/error.h"
#include "core/memory.h"

namespace qfuse::formats {
namespace {

struct PackedShapes {
  Shape codes, scales, zero_points;
};

PackedShapes packed_shapes(std::int64_t channels, std::int64_t depth, BlockFormat format) {
  const std::int64_t blocks = divide_up(depth, format.block_size);
  return {{channels, blocks, format.block_size * format.bits / 8},
          {channels, blocks},
          {channels, format.zero_points ? divide_up(blocks * format.bits, 8) : 0}};
}

bool is_packable(BlockFormat format) {
  return (format.bits == 2 || format.bits == 4 || format.bits == 8) && is_packable_block_size(format.block_size);
}

/// Makes the width a constant, without which the loops over fields do not vectorize.
template <class Work>
void with_bits(int bits, Work work) {
  if (bits == 2) return work(std::integral_constant<std::size_t, 2>{});
  if (bits == 4) return work(std::integral_constant<std::size_t, 4>{});
  work(std::integral_constant<std::size_t, 8>{});
}

}  // namespace

void BlockedWeight::pack(std::span<const std::uint8_t> values, int bits, std::byte* packed) {
  with_bits(bits, [=](auto width) {
    constexpr std::size_t kFields = 8 / width;
    const auto byte_at = [=](std::size_t at, std::size_t fields) {
      unsigned byte = 0;
      for (std::size_t i = 0; i < fields; ++i) byte |= (values[at * kFields + i] & ((1U << width) - 1)) << (i * width);
      return static_cast<std::byte>(byte);
    };
    const std::size_t whole = values.size() / kFields, rest = values.size() % kFields;
    for (std::size_t at = 0; at < whole; ++at) packed[at] = byte_at(at, kFields);
    if (rest > 0) packed[whole] = byte_at(whole, rest);
  });
}

void BlockedWeight::unpack(const std::byte* packed, int bits, std::span<std::uint8_t> values) {
  with_bits(bits, [=](auto width) {
    constexpr std::size_t kFields = 8 / width;
    const auto spread = [=](std::size_t at, std::size_t fields) {
      const auto byte = std::to_integer<unsigned>(packed[at]);
      for (std::size_t i = 0; i < fields; ++i)
        values[at * kFields + i] = static_cast<std::uint8_t>(byte >> (i * width) & ((1U << width) - 1));
    };
    const std::size_t whole = values.size() / kFields, rest = values.size() % kFields;
    for (std::size_t at = 0; at < whole; ++at) spread(at, kFields);
    if (rest > 0) spread(whole, rest);
  });
}

BlockedWeight::BlockedWeight(std::int64_t channels, std::int64_t depth, BlockFormat format)
    : channels_(channels), depth_(depth), format_(format) {
  if (!is_packable(format)) {
    fail_input("expected 2, 4 or 8 bits in blocks of 16, 32, 64, 128 or 256, found {} bits in blocks of {}",
               format.bits, format.block_size);
  }
  const PackedShapes shapes = packed_shapes(channels, depth, format);
  channel_bytes_ = element_count(shapes.codes, 1, 3);
  codes_ = Tensor(ElementType::uint8, shapes.codes);
  scales_ = Tensor(BlockFormat::kScaleType, shapes.scales);
  zero_points_ = Tensor(ElementType::uint8, shapes.zero_points);
}

std::optional<BlockedWeight> BlockedWeight::adopt(std::int64_t channels, std::int64_t depth, BlockFormat format,
                                                  const Tensor& codes, const Tensor& scales,
                                                  const Tensor* zero_points) {
  format.zero_points = zero_points != nullptr;
  if (!is_packable(format) || channels < 1 || depth < 1 || depth > 4 * static_cast<std::int64_t>(codes.size()))
    return std::nullopt;
  const PackedShapes shapes = packed_shapes(channels, depth, format);
  const auto fits = [](const Tensor& tensor, ElementType type, const Shape& shape) {
    return tensor.type() == type && static_cast<std::int64_t>(tensor.size()) == element_count(shape);
  };
  if (!fits(codes, ElementType::uint8, shapes.codes) || !fits(scales, BlockFormat::kScaleType, shapes.scales) ||
      (zero_points && !fits(*zero_points, ElementType::uint8, shapes.zero_points))) {
    return std::nullopt;
  }
  BlockedWeight weight;
  weight.channels_ = channels;
  weight.depth_ = depth;
  weight.channel_bytes_ = element_count(shapes.codes, 1, 3);
  weight.format_ = format;
  weight.codes_ = codes.reshaped(shapes.codes);
  weight.scales_ = scales.reshaped(shapes.scales);
  if (zero_points) weight.zero_points_ = zero_points->reshaped(shapes.zero_points);
  return weight;
}

void BlockedWeight::set_block(std::int64_t channel, std::int64_t block, BlockParams params,
                              std::span<const float> values) {
  const std::int64_t first = block * format_.block_size;
  ensure(std::ssize(values) == std::min(format_.block_size, depth_ - first), "the values fill the block");
  set_params(channel, block, params);
  const auto low = static_cast<float>(-params.zero_point), high = low + static_cast<float>(format_.last_code());
  std::array<std::uint8_t, kLargestBlock> codes;
  for (std::size_t i = 0; i < values.size(); ++i) {
    const float steps = nearest_integer(values[i] / params.scale, low, high);
    codes[i] = static_cast<std::uint8_t>(static_cast<std::int32_t>(steps) + params.zero_point);
  }
  pack({codes.data(), values.size()}, format_.bits,
       codes_.bytes() + channel * channel_bytes_ + first * format_.bits / 8);
}

Tensor BlockedWeight::tile(std::int64_t channel, std::int64_t channels, std::int64_t row, std::int64_t rows) const {
  Tensor result(ElementType::uint8, {channels, rows});
  const std::span<std::uint8_t> codes = result.values<std::uint8_t>();
  const std::byte* packed = codes_.bytes() + channel * channel_bytes_ + row * format_.bits / 8;
  for (std::int64_t i = 0; i < channels; ++i)
    unpack(packed + i * channel_bytes_, format_.bits, codes.subspan(i * rows, rows));
  return result;
}

void BlockedWeight::set_params(std::int64_t channel, std::int64_t block, BlockParams params) {
  scales_.values<float>()[channel * blocks() + block] = params.scale;
  if (!format_.zero_points) return ensure(params.zero_point == format_.middle_code(), "zero is the middle code");
  set_field(zero_points_.bytes() + channel * zero_points_.shape()[1], block, format_.bits, params.zero_point);
}

BlockParams BlockedWeight::params(std::int64_t channel, std::int64_t block) const {
  return {scales_.values<float>()[channel * blocks() + block],
          format_.zero_points ? field(zero_points_.bytes() + channel * zero_points_.shape()[1], block, format_.bits)
                              : format_.middle_code()};
}

BlockedWeight BlockedWeight::stored_like(const Tensor& source) const {
  BlockedWeight copy = *this;
  for (Tensor* tensor : {&copy.codes_, &copy.scales_, &copy.zero_points_})
    *tensor = qfuse::stored_like(source, *tensor);
  return copy;
}

Tensor BlockedWeight::dequantized() const {
  Tensor result(ElementType::float32, {channels_, depth_});
  float* out = result.values<float>().data();
  for (std::int64_t channel = 0; channel < channels_; ++channel) {
    for (std::int64_t first = 0; first < depth_; first += format_.block_size) {
      const BlockParams block = params(channel, first / format_.block_size);
      for (auto row = first; row < std::min(first + format_.block_size, depth_); ++row)
        *out++ = block.value_of(code(channel, row));
    }
  }
  return result;
}

}  // namespace qfuse::formats
