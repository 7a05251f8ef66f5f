#include "core/quant_params.h"

#include <limits>

#include "core/convert.h"
#include "core/element_type.h"
#include "core/shape.h"
#include "core/strided.h"

namespace qfuse {
namespace {

template <class Visitor>
void visit_quantized(ElementType type, Visitor&& visitor) {
  visit_among<std::uint8_t, std::int8_t, std::uint16_t, std::int16_t, std::int32_t>(type, visitor);
}

void for_each_scale(const Tensor& tensor, const QuantParams& params,
                    FunctionRef<void(std::int64_t, std::int64_t, std::int64_t)> visit) {
  if (params.per_tensor()) return visit(0, 0, static_cast<std::int64_t>(tensor.size()));
  const std::size_t axis = resolve_axis(params.axis, tensor.rank());
  if (std::ssize(params.scales) != tensor.shape()[axis]) {
    fail_input("expected {} scales for axis {}, found {}", tensor.shape()[axis], axis, params.scales.size());
  }
  for_each_channel_run(tensor.shape(), axis, visit);
}

}  // namespace

IntegerRange limits_of(ElementType type) {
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
                     .axis = scale.size() == 1 ? 0 : axis};
  if (params.zero_points.size() == 1) params.zero_points.assign(scale.size(), std::int32_t{params.zero_points[0]});
  if (params.zero_points.size() != scale.size()) {
    fail_input("expected {} zero points, one per scale, found {}", scale.size(), params.zero_points.size());
  }
  return params;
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

void quantize_into(const Tensor& real, const QuantParams& params, Tensor& integers) {
  const IntegerRange limits = limits_of(params.type);
  const float* in = real.values<float>().data();
  visit_quantized(params.type, [&]<class T>() {
    T* out = integers.values<T>().data();
    for_each_scale(real, params, [&](std::int64_t channel, std::int64_t begin, std::int64_t end) {
      const float scale = params.scale(channel);
      const std::int32_t zero_point = params.zero_point(channel);
      for (auto i = begin; i < end; ++i) out[i] = static_cast<T>(quantize_value(in[i], scale, zero_point, limits));
    });
  });
}

void dequantize_into(const Tensor& integers, const QuantParams& params, Tensor& real) {
  float* out = real.values<float>().data();
  visit_quantized(params.type, [&]<class T>() {
    const T* in = integers.values<T>().data();
    for_each_scale(integers, params, [&](std::int64_t channel, std::int64_t begin, std::int64_t end) {
      const float scale = params.scale(channel);
      const std::int64_t zero_point = params.zero_point(channel);
      for (auto i = begin; i < end; ++i) out[i] = static_cast<float>(in[i] - zero_point) * scale;
    });
  });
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
