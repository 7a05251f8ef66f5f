// Element-wise kernels on 8-bit tensors with one scale and zero point.
#pragma once

#include <array>

#include "core/quant_params.h"
#include "kernels/context.h"

namespace qfuse::kernels {

struct ByteParams {
  float scale = 1;
  std::int32_t zero_point = 0;
  bool is_signed = false;

  /// Saturates at the limits of the type.
  ByteRounding rounding() const { return {zero_point, is_signed ? -128 : 0, is_signed ? 127 : 255}; }

  bool operator==(const ByteParams&) const = default;
};

struct ByteInput {
  const std::byte* values;
  ByteParams params;
};

struct ByteOutput {
  std::byte* values;
  ByteParams params;
};

/// ONNX's QuantizeLinear and DequantizeLinear, bit for bit.
void quantize(const Context& context, const float* input, std::int64_t count, const ByteOutput& output);
void dequantize(const Context& context, const ByteInput& input, std::int64_t count, float* output);

/// The inputs have one type. Both can differ from dequantize, float op, quantize by one step on a near-tie.
void add(const Context& context, const ByteInput& a, const ByteInput& b, std::int64_t count, const ByteOutput& output);
void mul(const Context& context, const ByteInput& a, const ByteInput& b, std::int64_t count, const ByteOutput& output);

/// Indexed by the input's bits, read as uint8.
using ByteTable = std::array<std::byte, 256>;

/// Tabulates dequantize, `function`, quantize.
ByteTable make_table(ByteParams input, ByteParams output, FunctionRef<float(float)> function);

void look_up(const Context& context, const std::byte* input, std::int64_t count, const ByteTable& table,
             std::byte* output);

/// Accurate to a few units in the last place; instruction sets may differ by as much.
void map_floats(const Context& context, FloatFunction function, const float* input, std::int64_t count, float* output);

/// The least and greatest finite value. With none, min is infinity and max its negative.
Range finite_bounds(const Context& context, const float* input, std::int64_t count);

}  // namespace qfuse::kernels
