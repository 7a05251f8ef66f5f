#include "core/narrow_types.h"

#include <array>
#include <cmath>
#include <functional>

#include "core/convert.h"
#include "core/element_type.h"

namespace qfuse {
namespace {

/// What a float format does with the codes that are no ordinary numbers.
enum class Specials {
  none,
  nan_on_top,            // the greatest magnitude is NaN
  infinity_and_nan,      // as in IEEE 754
  nan_as_negative_zero,  // and so there is one zero
};

struct FloatFormat {
  ElementType type;
  unsigned sign_bit;
  int mantissa_bits;
  int bias;
  unsigned greatest;  // the code of the greatest finite value
  Specials specials;
};

constexpr FloatFormat kFormats[] = {
    {ElementType::float8e4m3fn, 0x80, 3, 7, 0x7e, Specials::nan_on_top},
    {ElementType::float8e4m3fnuz, 0x80, 3, 8, 0x7f, Specials::nan_as_negative_zero},
    {ElementType::float8e5m2, 0x80, 2, 15, 0x7b, Specials::infinity_and_nan},
    {ElementType::float8e5m2fnuz, 0x80, 2, 16, 0x7f, Specials::nan_as_negative_zero},
    {ElementType::float4e2m1, 0x8, 1, 1, 0x7, Specials::none},
};

// float8e8m0 is a bare exponent, without sign, mantissa or zero.
constexpr int kPowerBias = 127;
constexpr unsigned kPowerNan = 0xff;

const FloatFormat* find_format(ElementType type) {
  const auto* found = std::ranges::find(kFormats, type, &FloatFormat::type);
  return found == std::end(kFormats) ? nullptr : found;
}

float decode(const FloatFormat& format, unsigned code) {
  if (format.specials == Specials::nan_as_negative_zero && code == format.sign_bit) return NAN;
  const unsigned magnitude = code & (format.sign_bit - 1);
  const int exponent = std::max(static_cast<int>(magnitude >> format.mantissa_bits), 1);
  const unsigned significand = magnitude - ((exponent - 1) << format.mantissa_bits);
  float value = std::ldexp(static_cast<float>(significand), exponent - format.bias - format.mantissa_bits);
  if (magnitude > format.greatest) {
    value = format.specials == Specials::infinity_and_nan && magnitude == format.greatest + 1 ? INFINITY : NAN;
  }
  return code & format.sign_bit ? -value : value;
}

unsigned encode(const FloatFormat& format, double value, bool saturate) {
  const bool one_zero = format.specials == Specials::nan_as_negative_zero, finite = format.specials == Specials::none;
  const unsigned sign = std::signbit(value) ? format.sign_bit : 0;
  if (std::isnan(value)) return one_zero || finite ? format.sign_bit : sign | (format.sign_bit - 1);

  constexpr double kBeyondAllFormats = 1 << 20;
  const double magnitude = std::min(std::abs(value), kBeyondAllFormats);
  const int exponent = std::max(magnitude == 0 ? -format.bias : std::ilogb(magnitude), 1 - format.bias);
  // A significand that rounds up to the next power of two carries into the exponent.
  const auto significand = static_cast<unsigned>(std::lrint(std::ldexp(magnitude, format.mantissa_bits - exponent)));
  const unsigned code = ((exponent + format.bias - 1) << format.mantissa_bits) + significand;
  if (code <= format.greatest) return code == 0 && one_zero ? 0 : sign | code;
  if (saturate || finite) return sign | format.greatest;
  return one_zero ? format.sign_bit : sign | (format.greatest + 1);
}

/// encode() for float8e4m3fn with saturation, in a form that the compiler vectorizes.
void encode_float8(std::span<const float> values, std::byte* codes) {
  constexpr float kGreatest = 448, kToOwnBias = 0x1p-120F, kLeastNormal = 0x1p-6F, kSteps = 512;
  for (const float value : values) {
    const float magnitude = nearest_float8(std::min(kGreatest, std::abs(value)));
    const auto normal = std::bit_cast<std::int32_t>(std::max(magnitude, kLeastNormal) * kToOwnBias) >> 20;
    const std::int32_t code = magnitude < kLeastNormal ? static_cast<std::int32_t>(magnitude * kSteps) : normal;
    *codes++ = static_cast<std::byte>((std::isnan(value) ? 0x7f : code) | (std::signbit(value) ? 0x80 : 0));
  }
}

float decode_power(unsigned code) {
  return code == kPowerNan ? NAN : std::ldexp(1.0F, static_cast<int>(code) - kPowerBias);
}

unsigned encode_power(double value, NarrowRounding rounding) {
  using Mode = NarrowRounding::Mode;
  const double magnitude = std::abs(value);
  const double clamped = std::clamp<double>(magnitude, decode_power(0), decode_power(kPowerNan - 1));
  if (std::isnan(value) || (clamped != magnitude && !rounding.saturate)) return kPowerNan;
  const int exponent = std::ilogb(clamped);
  const double significand = std::ldexp(clamped, -exponent);
  const bool up = rounding.mode == Mode::up ? significand > 1 : rounding.mode == Mode::nearest && significand >= 1.5;
  return exponent + kPowerBias + (up ? 1 : 0);
}

/// Elements are packed from the low bits of a byte up.
template <class T, class Decode>
Tensor unpack(const Tensor& source, Decode decode_one) {
  const std::size_t bits = bits_of(source.type());
  const unsigned mask = (1U << bits) - 1;
  std::array<T, 256> values{};
  for (unsigned code = 0; code <= mask; ++code) values[code] = static_cast<T>(decode_one(code));
  Tensor result(element_type_of<T>(), source.shape());
  std::size_t bit = 0;
  for (T& value : result.values<T>()) {
    value = values[(static_cast<unsigned>(source.bytes()[bit / 8]) >> bit % 8) & mask];
    bit += bits;
  }
  return result;
}

template <class T, class Encode>
void pack(const Tensor& source, Tensor& target, Encode encode_one) {
  const std::size_t bits = bits_of(target.type());
  const unsigned mask = (1U << bits) - 1;
  const Tensor values = converted(source, element_type_of<T>());
  std::fill_n(target.bytes(), target.byte_size(), std::byte{0});
  std::size_t bit = 0;
  for (const T value : values.values<T>()) {
    target.bytes()[bit / 8] |= static_cast<std::byte>((encode_one(value) & mask) << bit % 8);
    bit += bits;
  }
}

}  // namespace

bool is_narrow_integer(ElementType type) { return unpacked_type(type) != type; }

bool is_narrow_float(ElementType type) { return type == ElementType::float8e8m0 || find_format(type); }

ElementType unpacked_type(ElementType type) {
  if (type == ElementType::int4 || type == ElementType::int2) return ElementType::int8;
  return type == ElementType::uint4 || type == ElementType::uint2 ? ElementType::uint8 : type;
}

Tensor widened(const Tensor& source) {
  const ElementType type = source.type();
  if (type == ElementType::float8e8m0) return unpack<float>(source, decode_power);
  if (const FloatFormat* format = find_format(type)) {
    return unpack<float>(source, [=](unsigned code) { return decode(*format, code); });
  }
  if (!is_narrow_integer(type)) return source;
  if (unpacked_type(type) == ElementType::uint8) return unpack<std::uint8_t>(source, std::identity());
  return unpack<std::int8_t>(source,
                             [sign = 1U << (bits_of(type) - 1)](unsigned code) { return (code ^ sign) - sign; });
}

void narrow_into(const Tensor& source, Tensor& target, NarrowRounding rounding) {
  ensure(source.size() == target.size(), "a conversion keeps the size");
  if (target.type() == ElementType::float8e8m0) {
    pack<double>(source, target, [=](double value) { return encode_power(value, rounding); });
  } else if (target.type() == ElementType::float8e4m3fn && source.type() == ElementType::float32 && rounding.saturate) {
    encode_float8(source.values<float>(), target.bytes());
  } else if (const FloatFormat* format = find_format(target.type())) {
    pack<double>(source, target, [=](double value) { return encode(*format, value, rounding.saturate); });
  } else {
    ensure(is_narrow_integer(target.type()), "the target is narrow");
    pack<std::int32_t>(source, target, [](std::int32_t value) { return static_cast<unsigned>(value); });
  }
}

}  // namespace qfuse
