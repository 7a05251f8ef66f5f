// The element types that C++ lacks: integers of 2 and 4 bits, and floats of 4 and 8.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>

#include "qfuse/tensor.h"

namespace qfuse {

bool is_narrow_integer(ElementType type);
bool is_narrow_float(ElementType type);

/// int8 or uint8 for a narrow integer type; any other type as it is.
ElementType unpacked_type(ElementType type);

/// The nearest value of float8e4m3fn, ties to even, for a finite value within its range.
inline float nearest_float8(float value) {
  constexpr std::uint32_t kExponent = 0x7f800000;
  // Adding 2^20 times its power of two leaves three binary places. Below 2^-6 the steps get no finer.
  const float rounder =
      std::max(std::bit_cast<float>(std::bit_cast<std::uint32_t>(value) & kExponent), 0x1p-6F) * 0x1p20F;
  return std::copysign((std::abs(value) + rounder) - rounder, value);
}

/// The attributes of Cast, which concern the 8-bit floats only.
struct NarrowRounding {
  enum class Mode { up, down, nearest };

  bool saturate = true;
  Mode mode = Mode::up;  // for float8e8m0; the others round to even
};

/// The same values as int8, uint8 or float32. A tensor of any other type is returned as it is.
Tensor widened(const Tensor& source);

/// Converts to the narrow type of `target`. An integer keeps its low bits, as in ONNX's own tests of Cast.
void narrow_into(const Tensor& source, Tensor& target, NarrowRounding rounding = {});

}  // namespace qfuse
