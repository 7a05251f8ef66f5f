#include "runtime/ops/operands.h"

#include "core/convert.h"
#include "core/element_type.h"
#include "core/shape.h"

namespace qfuse::runtime {

void expect_least_rank(const Shape& input, std::size_t rank) {
  if (input.size() < rank)
    fail_input("expected an input of {} or more axes, found the shape {}", rank, shape_text(input));
}

void expect_shape(std::string_view name, const Tensor& tensor, const Shape& shape) {
  if (tensor.shape() != shape)
    fail_input("expected {} of shape {}, found {}", name, shape_text(shape), shape_text(tensor.shape()));
}

void expect_zero_point_type(const Tensor* zero_point, ElementType values) {
  if (zero_point && zero_point->type() != values)
    fail_input("the zero point is {}, but the values are {}", zero_point->type(), values);
}

void expect_positive(std::span<const float> scales) {
  for (const float value : scales) {
    if (!(value > 0 && std::isfinite(value))) fail_input("expected a positive, finite scale, found {}", value);
  }
}

QuantParams byte_params(const Tensor& scale, const Tensor* zero_point, ElementType type) {
  if (!is_8_bit(type)) fail_element_type(type);
  QuantParams params = read_params(scale, zero_point, type, 0);
  if (params.type != type) fail_input("the zero point is {}, but the values are {}", params.type, type);
  expect_positive(params.scales);
  return params;
}

kernels::ByteParams single_params(const QuantParams& params) {
  if (!params.per_tensor()) fail_unsupported("an activation with {} scales is not supported", params.scales.size());
  return {params.scale(), params.zero_point(), params.type == ElementType::int8};
}

kernels::ByteInput byte_input(const Call& call, OperandAt at) {
  const Tensor& values = call.input(at.values);
  return {values.bytes(),
          single_params(byte_params(call.input(at.scale), call.optional_input(at.zero_point), values.type()))};
}

kernels::ByteOutput byte_output(Call& call, Shape shape, std::size_t scale, ElementType fallback) {
  const Tensor* zero_point = call.optional_input(scale + 1);
  const QuantParams params = byte_params(call.input(scale), zero_point, zero_point ? zero_point->type() : fallback);
  return {call.output(params.type, std::move(shape)).bytes(), single_params(params)};
}

QuantParams weight_params(const Call& call, OperandAt at, std::int64_t channels) {
  const Tensor& scale = call.input(at.scale);
  QuantParams params = byte_params(scale, call.optional_input(at.zero_point), call.input(at.values).type());
  if (!params.per_tensor() && std::ssize(params.scales) != channels) {
    fail_input("expected 1 or {} weight scales, found {}", channels, params.scales.size());
  }
  return params;
}

Tensor zero_point_operand(const Call& call, std::size_t index, const Tensor& values) {
  if (!is_8_bit(values.type())) fail_element_type(values.type());
  const Tensor* zero_point = call.optional_input(index);
  expect_zero_point_type(zero_point, values.type());
  return zero_point ? *zero_point : Tensor(values.type(), {});
}

std::vector<std::int32_t> weight_zero_points(const Call& call, std::size_t index, const Tensor& weight,
                                             std::int64_t channels) {
  auto zero_points = to_vector<std::int32_t>(zero_point_operand(call, index, weight));
  if (zero_points.size() != 1 && std::ssize(zero_points) != channels)
    fail_input("expected 1 or {} weight zero points, found {}", channels, zero_points.size());
  return zero_points;
}

kernels::ByteRounding clamped_rounding(kernels::ByteParams output, Range clamp) {
  const auto [zero_point, min, max] = output.rounding();
  return {zero_point, quantize_value(clamp.min, 1, 0, {min, max}), quantize_value(clamp.max, 1, 0, {min, max})};
}

Shape product_shape(const Tensor& left, std::int64_t depth, std::int64_t columns) {
  Shape shape = left.shape();
  if (shape.empty() || shape.back() != depth)
    fail_input("expected an input whose last axis is {}, found the shape {}", depth, shape_text(shape));
  shape.back() = columns;
  return shape;
}

std::vector<float> multipliers(float input_scale, const QuantParams& weight, float output_scale) {
  std::vector<float> result = weight.scales;
  for (float& scale : result) scale = input_scale * scale / output_scale;
  return result;
}

}  // namespace qfuse::runtime
