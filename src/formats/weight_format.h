// The numbers that a weight may be stored in. Other modules ask a format what it is like, and never which one it is.
#pragma once

#include <algorithm>
#include <bit>

#include "core/element_type.h"
#include "core/quant_params.h"

namespace qfuse::formats {

/// Blocks, the 4-bit types and the 16-bit ones came to QuantizeLinear with this opset.
inline constexpr std::int64_t kFirstBlockedOpset = 21;

/// Ties to even, without a call into the maths library. NaN gives `low`.
inline float nearest_integer(float steps, float low, float high) {
  constexpr float kRounder = 0x1.8p23F;  // adding it leaves no bits for a fraction
  return (std::min(high, std::max(low, steps)) + kRounder) - kRounder;
}

/// What an element type is like as a weight. A weight is (code - zero point) * scale.
struct NumberFormat {
  ElementType type;
  IntegerRange codes;
  /// With a scale per channel, the zero point is 0.
  bool symmetric;
  /// Its kernels add neighbouring products in 16 bits; see core/pair_rule.h.
  bool saturates;
  /// With a scale per block, zero points pay for their bytes.
  bool block_zero_points;
  /// What rounding adds to a Gaussian weight, as a share of its power.
  double relative_noise;
  /// The finest scale worth trying, as a share of the one at which nothing clips.
  float least_scale_share;
  std::int64_t first_opset;
  /// The code, less its zero point, that is nearest to a weight divided by its scale.
  float (*nearest)(float steps, float low, float high) = nearest_integer;

  int bits() const { return bits_of(type); }
  /// No integer kernel takes it: it saves bytes, and not time. It has blocks where it can, and the guard may widen it.
  bool is_narrow() const { return bits() < 8; }
};

/// The default comes first.
std::span<const NumberFormat> number_formats();

/// Throws UnsupportedError for a type that no weight may have.
const NumberFormat& number_format(ElementType type);

/// As in "int8, uint8 or int4": the formats that are narrow, or all.
std::string format_names(bool only_narrow = false);

/// What the guard makes of a narrow weight.
inline constexpr ElementType kWidened = ElementType::int8;

/// How blocks are stored. Codes are unsigned.
struct BlockFormat {
  static constexpr ElementType kScaleType = ElementType::float32;

  int bits = 4;
  std::int64_t block_size = 32;  // see is_packable_block_size()
  bool zero_points = true;       // without them, zero is the middle code
  int spare_bits = 0;            // the top bits of each code, which are 0 so that a file can leave them out
  bool byte_scales = false;      // the scales take at most 256 values, so that a file can number them

  /// The smallest form for codes of kFewestBits to 8 bits.
  static BlockFormat compact(int code_bits, std::int64_t block_size) {
    const auto bits = static_cast<int>(std::bit_ceil(static_cast<unsigned>(code_bits)));
    return {bits, block_size, true, bits - code_bits, true};
  }

  int code_bits() const { return bits - spare_bits; }
  std::int32_t last_code() const { return (1 << code_bits()) - 1; }
  std::int32_t middle_code() const { return 1 << (code_bits() - 1); }

  bool operator==(const BlockFormat&) const = default;
};

inline constexpr int kFewestBits = 2;

/// Neighbouring output channels of a matrix that have one format.
struct BlockPart {
  std::int64_t channels;
  BlockFormat format;

  bool operator==(const BlockPart&) const = default;
};

inline constexpr std::int64_t kLargestBlock = 256;

/// ONNX Runtime has kernels for the powers of two from 16 to 256.
bool is_packable_block_size(std::int64_t size);

/// How one layer's weight is stored.
struct WeightFormat {
  ElementType type = ElementType::int8;
  bool per_channel = true;
  bool seven_bits = false;      // int8 within -63..63, which is safe however a runtime pairs the weights
  bool paired = true;           // it obeys the pair rule, if it could saturate
  std::int64_t block_size = 0;  // if not 0, a matrix has a scale for each block of this many inputs
  int used_bits = 0;            // if not 0, int8 codes keep to so few bits, and a file leaves out the others
  bool symmetric = false;       // blocks have no zero points, whatever the type

  const NumberFormat& number() const { return number_format(type); }
  bool obeys_pair_rule() const { return paired && number().saturates; }
  IntegerRange limits() const {
    const IntegerRange all = is_halved() ? IntegerRange{-63, 63} : number().codes;
    if (used_bits == 0) return all;
    return {std::max(all.min, -(1 << (used_bits - 1))), std::min(all.max, (1 << (used_bits - 1)) - 1)};
  }
  /// The row that says how far such codes may clip.
  const NumberFormat& clipped_like() const {
    return used_bits > 0 && used_bits < 7 ? number_format(ElementType::int4) : number();
  }
  double relative_noise() const { return number().relative_noise * (seven_bits && !number().is_narrow() ? 4 : 1); }
  BlockFormat block_format() const { return {number().bits(), block_size, number().block_zero_points && !symmetric}; }

  /// Of the codes of that many weights.
  double bytes(double weights) const { return weights * number().bits() / 8; }

 private:
  bool is_halved() const { return seven_bits && number().saturates; }
};

}  // namespace qfuse::formats
