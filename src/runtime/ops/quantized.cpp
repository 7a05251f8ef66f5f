// Conversions to and from integers, and the element-wise ops on them.
#include "core/element_type.h"
#include "core/shape.h"
#include "runtime/ops/movement.h"
#include "runtime/ops/operands.h"
#include "runtime/registry.h"

namespace qfuse::runtime {
namespace {

std::int64_t count_of(const Tensor& tensor) { return static_cast<std::int64_t>(tensor.size()); }

/// What QuantizeLinear and DequantizeLinear read alike.
struct Conversion {
  explicit Conversion(Setup& setup)
      : axis(setup.integer("axis", 1)), requested(static_cast<ElementType>(setup.integer("output_dtype", 0))) {
    if (setup.integer("block_size", 0) != 0) fail_unsupported("blocked quantization is not supported");
  }

  QuantParams params(const Call& call, ElementType type) const {
    if (call.input(1).type() != ElementType::float32)
      fail_unsupported("a scale of type {} is not supported", call.input(1).type());
    return read_params(call.input(1), call.optional_input(2), type, axis);
  }

  static bool has_kernel(const QuantParams& params) { return params.per_tensor() && is_8_bit(params.type); }

  std::int64_t axis;
  ElementType requested;
};

Operator quantize_linear(Setup& setup) {
  setup.ignore("saturate");  // concerns only the 8-bit float types
  if (setup.integer("precision", 0) > 1) fail_unsupported("a precision other than float32 is not supported");
  return [conversion = Conversion(setup)](Call& call) {
    const float* real = call.floats(0).data();
    const bool unspecified = conversion.requested == ElementType::undefined;
    const QuantParams params = conversion.params(call, unspecified ? ElementType::uint8 : conversion.requested);
    Tensor& integers = call.output(params.type, call.input(0).shape());
    if (!Conversion::has_kernel(params)) return quantize_into(call.input(0), params, integers);
    kernels::quantize(call.kernels(), real, count_of(integers), {integers.bytes(), single_params(params)});
  };
}

Operator dequantize_linear(Setup& setup) {
  const Conversion conversion(setup);
  if (conversion.requested > ElementType::float32)
    fail_unsupported("an output of type {} is not supported", conversion.requested);
  return [=, result = Derived<Tensor>(true), constant = setup.are_constant({0, 1, 2})](Call& call) mutable {
    const Tensor& integers = call.input(0);
    const QuantParams params = conversion.params(call, integers.type());
    if (params.type != integers.type())
      fail_input("the zero point is {}, but the values are {}", params.type, integers.type());
    if (constant) return void(call.set_output(result.get([&] { return dequantized(integers, params); })));
    Tensor& real = call.output(ElementType::float32, integers.shape());
    if (!Conversion::has_kernel(params)) return dequantize_into(integers, params, real);
    kernels::dequantize(call.kernels(), {integers.bytes(), single_params(params)}, count_of(real),
                        real.values<float>().data());
  };
}

template <auto Kernel>
void qlinear_binary(Call& call) {
  const ElementType type = call.input(0).type();
  if (type != call.input(3).type())
    fail_input("expected operands of one type, found {} and {}", type, call.input(3).type());
  const Shape shape = broadcast_shape(call.input(0).shape(), call.input(3).shape());
  const Tensor a = expand(call, call.input(0), shape), b = expand(call, call.input(3), shape);
  Kernel(call.kernels(), {a.bytes(), byte_input(call, {0}).params}, {b.bytes(), byte_input(call, {3}).params},
         count_of(a), byte_output(call, shape, 6, type));
}

template <class Function>
Operator qlinear_unary(Setup& setup, Function function) {
  return [=, table = Derived<kernels::ByteTable>(setup.are_constant({1, 2, 3, 4}))](Call& call) mutable {
    const kernels::ByteInput input = byte_input(call, {0});
    const kernels::ByteOutput output = byte_output(call, call.input(0).shape(), 3, call.input(0).type());
    look_up(call.kernels(), input.values, count_of(call.input(0)),
            table.get([&] { return make_table(input.params, output.params, function); }), output.values);
  };
}

Operator qlinear_sigmoid(Setup& setup) {
  return qlinear_unary(setup, [](float x) { return 1 / (1 + std::exp(-x)); });
}

Operator qlinear_leaky_relu(Setup& setup) {
  return qlinear_unary(setup, [alpha = setup.real("alpha", 0.01F)](float x) { return x < 0 ? alpha * x : x; });
}

Operator qlinear_concat(Setup& setup) {
  return [axis = setup.required<std::int64_t>("axis")](Call& call) {
    const ElementType type = call.input(1).type();
    const kernels::ByteParams wanted = single_params(byte_params(call.input(0), &call.input(1), type));
    std::vector<Tensor> parts;
    for (std::size_t at = 2; at < call.input_count(); at += 3) {
      const kernels::ByteInput input = byte_input(call, {at});
      Tensor& part = parts.emplace_back(call.input(at));
      if (input.params == wanted) continue;
      part = call.temporary(type, part.shape());
      look_up(call.kernels(), input.values, count_of(part), make_table(input.params, wanted, [](float x) { return x; }),
              part.bytes());
    }
    call.set_output(concatenate(call, parts, axis));
  };
}

/// Input 1 holds the result for each of the 256 bit patterns of input 0.
void table(Call& call) {
  const Tensor &input = call.input(0), &entries = call.input(1);
  if (!is_8_bit(input.type()) || !is_8_bit(entries.type()) || entries.size() != 256)
    fail_input("expected bytes, and a table of 256");
  kernels::ByteTable wide{};
  std::transform(entries.bytes(), entries.bytes() + wide.size(), wide.begin(),
                 [](std::byte entry) { return static_cast<int>(entry); });
  kernels::look_up(call.kernels(), input.bytes(), count_of(input), wide,
                   call.output(entries.type(), input.shape()).bytes());
}

constexpr OpEntry kOps[] = {
    {.op = "QuantizeLinear", .create = quantize_linear, .takes_half = true},
    {.op = "QuantizeLinear", .create = quantize_linear, .domain = ir::kMicrosoft, .takes_half = true},
    {.op = "DequantizeLinear", .create = dequantize_linear, .takes_half = true},
    {.op = "DequantizeLinear", .create = dequantize_linear, .domain = ir::kMicrosoft, .takes_half = true},
    {"QLinearAdd", stateless<qlinear_binary<kernels::add>>, ir::kMicrosoft},
    {"QLinearMul", stateless<qlinear_binary<kernels::mul>>, ir::kMicrosoft},
    {"QLinearSigmoid", qlinear_sigmoid, ir::kMicrosoft},
    {"QLinearLeakyRelu", qlinear_leaky_relu, ir::kMicrosoft},
    {"QLinearConcat", qlinear_concat, ir::kMicrosoft},
    {"Table", stateless<table>, kPrivate},
};

}  // namespace

std::span<const OpEntry> quantized_ops() { return kOps; }

}  // namespace qfuse::runtime
