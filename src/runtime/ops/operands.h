// Checks on operands, and those of fused integer ops in the form that the kernels take.
#pragma once

#include "ir/op_traits.h"
#include "kernels/conv.h"
#include "runtime/operator.h"

namespace qfuse::runtime {

using ir::OperandAt;

inline std::int64_t count_of(const Tensor& tensor) { return static_cast<std::int64_t>(tensor.size()); }

/// These throw InputError.
void expect_least_rank(const Shape& input, std::size_t rank);
void expect_shape(std::string_view name, const Tensor& tensor, const Shape& shape);
void expect_zero_point_type(const Tensor* zero_point, ElementType values);

/// Throws InputError for a scale that is zero, negative or not finite.
void expect_positive(std::span<const float> scales);

/// Throws InputError unless they describe `type`, uint8 or int8, and every scale is positive and finite.
QuantParams byte_params(const Tensor& scale, const Tensor* zero_point, ElementType type);

/// Throws UnsupportedError for more than one scale.
kernels::ByteParams single_params(const QuantParams& params);

kernels::ByteInput byte_input(const Call& call, OperandAt at);

/// Allocates output 0, whose scale and zero point are inputs `scale` and `scale + 1`.
/// Without a zero point it has the type `fallback`.
kernels::ByteOutput byte_output(Call& call, Shape shape, std::size_t scale, ElementType fallback);

/// The parameters of a weight: one scale, or one for each of `channels`.
QuantParams weight_params(const Call& call, OperandAt at, std::int64_t channels);

/// The zero points of 8-bit `values`, which may be absent. Throws InputError if their types differ.
Tensor zero_point_operand(const Call& call, std::size_t index, const Tensor& values);

/// The same for a weight, which has one, or one for each of `channels`.
std::vector<std::int32_t> weight_zero_points(const Call& call, std::size_t index, const Tensor& weight,
                                             std::int64_t channels);

/// The output's limits, narrowed to a fused clamp on its integers.
kernels::ByteRounding clamped_rounding(kernels::ByteParams output, Range clamp);

/// (input_scale * weight scale) / output_scale in float32, in this order, which is ONNX Runtime's.
std::vector<float> multipliers(float input_scale, const QuantParams& weight, float output_scale);

/// The shape of `left` times a matrix. Throws InputError unless its last axis has the length `depth`.
Shape product_shape(const Tensor& left, std::int64_t depth, std::int64_t columns);

/// Empty if that input is absent. Throws InputError unless it has a value per channel.
template <class T>
std::span<const T> bias_operand(const Call& call, std::size_t index, std::int64_t channels) {
  if (!call.optional_input(index)) return {};
  const std::span<const T> bias = call.input(index).values<T>();
  if (std::ssize(bias) != channels) fail_input("expected a bias of {} values, found {}", channels, bias.size());
  return bias;
}

}  // namespace qfuse::runtime
