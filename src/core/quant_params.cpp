#include "core/quant_params.h"

#include <limits>

#include "core/block_params.h"
#include "core/convert.h"
#include "core/element_type.h"
#include "core/narrow_types.h"
#include "core/shape.h"
#include "core/strided.h"

namespace qfuse {
namespace {

template <class Visitor>
void visit_quantized(ElementType type, Visitor&& visitor) {
  visit_among<std::uint8_t, std::int8_t, std::uint16_t, std::int16_t, std::int32_t>(unpacked_type(type), visitor);
}

/// divide_up() would overflow on a huge block size.
std::int64_t block_count(std::int64_t length, std::int64_t block_size) {
  return length == 0 ? 0 : (length - 1) / block_size + 1;
}

void for_each_block_run(const Shape& shape, std::size_t axis, std::int64_t block_size,
                        FunctionRef<void(std::int64_t, std::int64_t, std::int64_t)> visit) {
  const std::int64_t count = element_count(shape), inner = element_count(shape, axis + 1, shape.size());
  const std::int64_t length = shape[axis], blocks = block_count(length, block_size);
  for (std::int64_t position = 0, outer = 0; position < count; ++outer) {
    // Only on the last axis are the elements of a block adjacent.
    for (std::int64_t index = 0, run = 0; index < length; index += run) {
      run = inner == 1 ? std::min(block_size, length - index) : 1;
      const std::int64_t first_scale = (outer * blocks + index / block_size) * inner;
      for (std::int64_t i = 0; i < inner; ++i, position += run) visit(first_scale + i, position, position + run);
    }
  }
}

}  // namespace

void for_each_scale(const Shape& shape, const QuantParams& params, std::int64_t block_size,
                    FunctionRef<void(std::int64_t, std::int64_t, std::int64_t)> visit) {
  if (params.per_tensor()) return visit(0, 0, element_count(shape));
  const std::size_t axis = resolve_axis(params.axis, shape.size());
  if (block_size != 0) return for_each_block_run(shape, axis, block_size, visit);
  if (std::ssize(params.scales) != shape[axis]) {
    fail_input("expected {} scales for axis {}, found {}", shape[axis], axis, params.scales.size());
  }
  for_each_channel_run(shape, axis, visit);
}

IntegerRange limits_of(ElementType type) {
  if (type == ElementType::float8e4m3fn) return {-448, 448};
  if (is_narrow_integer(type)) {
    const std::int32_t count = 1 << bits_of(type), min = unpacked_type(type) == ElementType::int8 ? -count / 2 : 0;
    return {min, min + count - 1};
  }
  IntegerRange limits{};
  visit_quantized(type, [&]<class T>() { limits = {std::numeric_limits<T>::min(), std::numeric_limits<T>::max()}; });
  return limits;
}

QuantParams read_params(const Tensor& scale, const Tensor* zero_point, ElementType type, std::int64_t axis) {
  if (scale.size() == 0 || (scale.size() > 1 && scale.rank() != 1)) {
    fail_input("expected one scale or a vector of them, found the shape {}", shape_text(scale.shape()));
  }
  QuantParams params{.type = zero_point ? zero_point->type() : type,
                     .scales = to_vector<float>(scale),
                     .zero_points = zero_point ? to_vector<std::int32_t>(*zero_point) : std::vector{0},
                     .axis = axis};
  if (scale.size() == 1 && params.zero_points.size() > 1)
    params.scales.assign(params.zero_points.size(), float{params.scales[0]});
  if (params.per_tensor()) params.axis = 0;
  if (params.zero_points.size() == 1)
    params.zero_points.assign(params.scales.size(), std::int32_t{params.zero_points[0]});
  if (params.zero_points.size() != params.scales.size()) {
    fail_input("expected {} zero points, one per scale, found {}", scale.size(), params.zero_points.size());
  }
  return params;
}

QuantParams read_block_params(const Tensor& scale, const Tensor* zero_point, ElementType type, std::int64_t axis,
                              const Shape& shape, std::int64_t block_size) {
  const bool per_tensor = scale.size() == 1 && (!zero_point || zero_point->size() == 1);
  if (block_size == 0 || per_tensor) return read_params(scale, zero_point, type, axis);
  Shape blocked = shape;
  std::int64_t& length = blocked[resolve_axis(axis, shape.size())];
  length = block_count(length, block_size);
  for (const Tensor* operand : {&scale, zero_point}) {
    if (operand && operand->shape() != blocked) {
      fail_input("expected scales and zero points of shape {} for blocks of {}, found {}", shape_text(blocked),
                 block_size, shape_text(operand->shape()));
    }
  }
  return {.type = zero_point ? zero_point->type() : type,
          .scales = to_vector<float>(scale),
          .zero_points = zero_point ? to_vector<std::int32_t>(*zero_point) : std::vector(scale.size(), 0),
          .axis = axis};
}

Tensor scale_tensor(const QuantParams& params) {
  return params.per_tensor() ? scalar_tensor(params.scale()) : vector_tensor(params.scales);
}

Tensor zero_point_tensor(const QuantParams& params) {
  return converted(params.per_tensor() ? scalar_tensor(params.zero_point()) : vector_tensor(params.zero_points),
                   params.type);
}

QuantParams params_for_range(Range range, Scheme scheme) {
  const IntegerRange limits = limits_of(scheme.type);
  const double low = std::min(range.min, 0.0F);
  double high = std::max(range.max, 0.0F);
  // Only zeros were seen. A fine step serves them, and keeps the next layer's bias precise.
  if (low == high) high = 1;

  const std::int32_t centre = (limits.min + limits.max + 1) / 2;
  const double step =
      scheme.symmetric ? std::max(-low, high) / (limits.max - centre) : (high - low) / (limits.max - limits.min);
  const float scale = std::max(static_cast<float>(step), kSmallestScale);
  const std::int32_t zero_point =
      scheme.symmetric ? centre : quantize_value(static_cast<float>(-low), scale, limits.min, limits);
  return {.type = scheme.type, .scales = {scale}, .zero_points = {zero_point}};
}

Tensor steps_of(const Tensor& real, const QuantParams& params, std::int64_t block_size) {
  Tensor steps(ElementType::float32, real.shape());
  const float* in = real.values<float>().data();
  float* out = steps.values<float>().data();
  for_each_scale(real.shape(), params, block_size, [&](std::int64_t channel, std::int64_t begin, std::int64_t end) {
    std::transform(in + begin, in + end, out + begin, [scale = params.scale(channel)](float x) { return x / scale; });
  });
  return steps;
}

void quantize_into(const Tensor& real, const QuantParams& params, std::int64_t block_size, Tensor& integers) {
  if (is_narrow_float(params.type)) return narrow_into(steps_of(real, params, block_size), integers);
  const IntegerRange limits = limits_of(params.type);
  const float* in = real.values<float>().data();
  const bool packed = is_narrow_integer(params.type);
  Tensor unpacked = packed ? Tensor(unpacked_type(params.type), real.shape()) : integers;
  visit_quantized(params.type, [&]<class T>() {
    T* out = unpacked.values<T>().data();
    for_each_scale(real.shape(), params, block_size, [&](std::int64_t channel, std::int64_t begin, std::int64_t end) {
      const float scale = params.scale(channel);
      const std::int32_t zero_point = params.zero_point(channel);
      for (auto i = begin; i < end; ++i) out[i] = static_cast<T>(quantize_value(in[i], scale, zero_point, limits));
    });
  });
  if (packed) narrow_into(unpacked, integers);
}

void dequantize_into(const Tensor& integers, const QuantParams& params, std::int64_t block_size, Tensor& real) {
  const Tensor unpacked = widened(integers);
  float* out = real.values<float>().data();
  const auto scale_all = [&]<class T>() {
    const T* in = unpacked.values<T>().data();
    for_each_scale(integers.shape(), params, block_size,
                   [&](std::int64_t channel, std::int64_t begin, std::int64_t end) {
                     const float scale = params.scale(channel);
                     const std::int64_t zero_point = params.zero_point(channel);
                     for (auto i = begin; i < end; ++i) out[i] = static_cast<float>(in[i] - zero_point) * scale;
                   });
  };
  is_narrow_float(params.type) ? scale_all.operator()<float>() : visit_quantized(params.type, scale_all);
}

void quantize_into(const Tensor& real, const QuantParams& params, Tensor& integers) {
  quantize_into(real, params, 0, integers);
}

void dequantize_into(const Tensor& integers, const QuantParams& params, Tensor& real) {
  dequantize_into(integers, params, 0, real);
}

Tensor quantized(const Tensor& real, const QuantParams& params) {
  Tensor integers(params.type, real.shape());
  quantize_into(real, params, integers);
  return integers;
}

Tensor dequantized(const Tensor& integers, const QuantParams& params) {
  Tensor real(ElementType::float32, integers.shape());
  dequantize_into(integers, params, real);
  return real;
}

}  // namespace qfuse
