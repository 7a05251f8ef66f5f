// The mapping real = (integer - zero_point) * scale, and its rounding. docs/executor.md has the formulas.
#pragma once

#include <cmath>
#include <vector>

#include "qfuse/tensor.h"

namespace qfuse {

struct Range {
  float min = 0;
  float max = 0;

  bool operator==(const Range&) const = default;
};

struct IntegerRange {
  std::int32_t min;
  std::int32_t max;

  bool operator==(const IntegerRange&) const = default;
};

/// For the types that a tensor can be quantized to: integers of 2 to 16 bits, and int32. For float8e4m3fn, its ends.
IntegerRange limits_of(ElementType type);

/// ONNX's QuantizeLinear: a true division, ties to even, saturation. NaN gives the minimum.
inline std::int32_t quantize_value(float value, float scale, std::int32_t zero_point, IntegerRange limits) {
  const double rounded = static_cast<double>(std::nearbyint(value / scale)) + zero_point;
  return rounded > limits.min ? static_cast<std::int32_t>(std::min<double>(rounded, limits.max)) : limits.min;
}

/// One scale and zero point for the tensor, or one for each index on `axis`.
struct QuantParams {
  ElementType type = ElementType::uint8;
  std::vector<float> scales;
  std::vector<std::int32_t> zero_points;
  std::int64_t axis = 0;

  bool per_tensor() const { return scales.size() == 1; }
  float scale(std::size_t channel = 0) const { return scales[per_tensor() ? 0 : channel]; }
  std::int32_t zero_point(std::size_t channel = 0) const { return zero_points[per_tensor() ? 0 : channel]; }
  std::int32_t quantize(float value) const { return quantize_value(value, scale(), zero_point(), limits_of(type)); }

  bool operator==(const QuantParams&) const = default;
};

/// Reads the operands of a QuantizeLinear or DequantizeLinear. `type` counts where the zero point is absent.
/// A single scale is per tensor whatever its shape and axis, since exporters write it in several ways.
QuantParams read_params(const Tensor& scale, const Tensor* zero_point, ElementType type, std::int64_t axis);

Tensor scale_tensor(const QuantParams& params);
Tensor zero_point_tensor(const QuantParams& params);

/// Keeps the product of two scales, which is a bias's scale, a normal float.
inline constexpr float kSmallestScale = 1e-18F;

struct Scheme {
  ElementType type = ElementType::uint8;
  bool symmetric = false;
};

/// Covers `range`, widened to hold zero, so that zero is exactly an integer.
QuantParams params_for_range(Range range, Scheme scheme);

void quantize_into(const Tensor& real, const QuantParams& params, Tensor& integers);
void dequantize_into(const Tensor& integers, const QuantParams& params, Tensor& real);
Tensor quantized(const Tensor& real, const QuantParams& params);
Tensor dequantized(const Tensor& integers, const QuantParams& params);

}  // namespace qfuse
