#include "runtime/ops/conversion.h"

#include "core/block_params.h"
#include "core/convert.h"
#include "core/element_type.h"
#include "core/narrow_types.h"
#include "runtime/ops/operands.h"

namespace qfuse::runtime {
namespace {

using enum ElementType;

/// The type that an attribute asks for, or `fallback` if it is absent.
ElementType requested_or(ElementType requested, ElementType fallback) {
  return requested == undefined ? fallback : requested;
}

/// The type of a conversion's arithmetic, unless an attribute names one.
ElementType arithmetic_type(const Tensor& scale) { return is_narrow_float(scale.type()) ? float32 : scale.type(); }

/// What QuantizeLinear and DequantizeLinear read alike.
struct Conversion {
  explicit Conversion(Setup& setup)
      : axis(setup.integer("axis", 1)),
        block_size(setup.integer("block_size", 0)),
        requested(static_cast<ElementType>(setup.integer("output_dtype", 0))) {
    if (block_size < 0) fail_input("expected a block_size of 0 or more, found {}", block_size);
  }

  /// `type` is that of the integers; the zero point must agree with it.
  QuantParams params(const Call& call, ElementType type) const {
    if (is_floating(type) && !is_narrow_float(type))
      fail_unsupported("quantization to or from {} is not supported", type);
    const Tensor* zero_point = call.optional_input(2);
    expect_zero_point_type(zero_point, type);
    if (zero_point && is_floating(type) &&
        std::ranges::any_of(to_vector<float>(*zero_point), [](float value) { return value != 0; }))
      fail_unsupported("a {} zero point must be 0", type);
    QuantParams result = read_block_params(call.input(1), zero_point, type, axis, call.input(0).shape(), block_size);
    if (block_size == 0) expect_positive(result.scales);  // a block's scale may carry the sign of its peak
    return result;
  }

  static bool has_kernel(const QuantParams& params) { return params.per_tensor() && is_8_bit(params.type); }

  std::int64_t axis;
  std::int64_t block_size;
  ElementType requested;
};

/// real / scale, divided in a type other than float32. The result is float32, and rounds to the same integers.
Tensor quotients(const Tensor& real, const QuantParams& params, std::int64_t block_size, ElementType precision) {
  const bool half = is_half(precision);
  if (!half && precision != float64 && precision != int32)
    fail_unsupported("a division in {} is not supported", precision);
  const auto rounded = [&](const Tensor& tensor) { return half ? converted(tensor, precision) : tensor; };
  const std::vector<double> scales = to_vector<double>(rounded(vector_tensor(params.scales)));
  std::vector<double> values = to_vector<double>(rounded(real));
  for_each_scale(real.shape(), params, block_size, [&](std::int64_t index, std::int64_t begin, std::int64_t end) {
    for (auto i = begin; i < end; ++i)
      values[i] =
          half || is_floating(params.type) ? values[i] / scales[index] : std::nearbyint(values[i] / scales[index]);
  });
  return converted(rounded(Tensor::of(real.shape(), values)), float32);
}

}  // namespace

Operator create_cast(Setup& setup) {
  const NarrowRounding rounding{setup.flag("saturate", true),
                                setup.choice<NarrowRounding::Mode>("round_mode", {"up", "down", "nearest"})};
  return [=, to = setup.optional<std::int64_t>("to")](Call& call) {
    const ElementType type = to ? static_cast<ElementType>(*to) : call.input(1).type();
    Tensor& output = call.output(type, call.input(0).shape());
    is_narrow_float(type) ? narrow_into(call.input(0), output, rounding) : convert_into(call.input(0), output);
  };
}

Operator quantize_linear(Setup& setup) {
  const NarrowRounding rounding{setup.flag("saturate", true)};
  const auto asked_precision = static_cast<ElementType>(setup.integer("precision", 0));
  return [=, conversion = Conversion(setup)](Call& call) {
    const ElementType implied = call.optional_input(2) ? call.input(2).type() : uint8;
    QuantParams params = conversion.params(call, requested_or(conversion.requested, implied));
    const ElementType precision = requested_or(asked_precision, arithmetic_type(call.input(1)));
    const Tensor real = precision == float32 ? converted(call.input(0), float32)
                                             : quotients(call.input(0), params, conversion.block_size, precision);
    if (precision != float32) std::ranges::fill(params.scales, 1.0F);
    Tensor& integers = call.output(params.type, real.shape());
    if (is_floating(params.type)) return narrow_into(steps_of(real, params, conversion.block_size), integers, rounding);
    if (!Conversion::has_kernel(params)) return quantize_into(real, params, conversion.block_size, integers);
    kernels::quantize(call.kernels(), real.values<float>().data(), count_of(real),
                      {integers.bytes(), single_params(params)});
  };
}

Operator dequantize_linear(Setup& setup) {
  return [conversion = Conversion(setup)](Call& call) {
    const Tensor& integers = call.input(0);
    const QuantParams params = conversion.params(call, integers.type());
    Tensor real = call.temporary(float32, integers.shape());
    if (Conversion::has_kernel(params)) {
      kernels::dequantize(call.kernels(), {integers.bytes(), single_params(params)}, count_of(real),
                          real.values<float>().data());
    } else {
      dequantize_into(integers, params, conversion.block_size, real);
    }
    call.set_output(converted(real, requested_or(conversion.requested, arithmetic_type(call.input(1)))));
  };
}

kernels::ByteParams dynamic_params(Range bounds) {
  const float low = std::min(bounds.min, 0.0F), step = (std::max(bounds.max, 0.0F) - low) / 255;
  const float scale = step > 0 ? step : 1;
  return {scale, quantize_value(-low, scale, 0, limits_of(uint8))};
}

kernels::ByteParams quantize_dynamically(const kernels::Context& context, std::span<const float> real,
                                         std::byte* output) {
  const kernels::ByteParams params = dynamic_params(kernels::finite_bounds(context, real.data(), std::ssize(real)));
  kernels::quantize(context, real.data(), std::ssize(real), {output, params});
  return params;
}

void dynamic_quantize_linear(Call& call) {
  const kernels::ByteParams params =
      quantize_dynamically(call.kernels(), call.floats(0), call.output(uint8, call.input(0).shape()).bytes());
  if (call.output_count() > 1) call.set_output(scalar_tensor(params.scale), 1);
  if (call.output_count() > 2) call.set_output(scalar_tensor(static_cast<std::uint8_t>(params.zero_point)), 2);
}

}  // namespace qfuse::runtime
