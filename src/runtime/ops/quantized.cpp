// The element-wise ops on quantized integers. The list also names the conversions.
#include "core/element_type.h"
#include "core/shape.h"
#include "runtime/ops/conversion.h"
#include "runtime/ops/movement.h"
#include "runtime/ops/operands.h"
#include "runtime/registry.h"

namespace qfuse::runtime {
namespace {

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
  return [=, table = Derived<kernels::ByteTable>(setup.keep({1, 2, 3, 4}))](Call& call) mutable {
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

/// The quantized input at `index`, with other parameters. It is shared if it has those already.
Tensor requantized(Call& call, std::size_t index, kernels::ByteParams wanted, Derived<kernels::ByteTable>& table) {
  const kernels::ByteInput input = byte_input(call, {index});
  if (input.params == wanted) return call.input(index);
  Tensor result = call.temporary(wanted.is_signed ? ElementType::int8 : ElementType::uint8, call.input(index).shape());
  look_up(call.kernels(), input.values, count_of(result),
          table.get([&] { return make_table(input.params, wanted, [](float x) { return x; }); }), result.bytes());
  return result;
}

void qlinear_where(Call& call) {
  const Shape shape =
      broadcast_shape(call.input(0).shape(), broadcast_shape(call.input(1).shape(), call.input(4).shape()));
  const kernels::ByteOutput output = byte_output(call, shape, 7, call.input(1).type());
  const Tensor condition = expand(call, call.input(0), shape);
  Derived<kernels::ByteTable> table(nullptr);
  const Tensor x = expand(call, requantized(call, 1, output.params, table), shape);
  const Tensor y = expand(call, requantized(call, 4, output.params, table), shape);
  const std::span<const bool> takes_x = condition.values<bool>();
  for (std::size_t i = 0; i < takes_x.size(); ++i) output.values[i] = takes_x[i] ? x.bytes()[i] : y.bytes()[i];
}

Operator qlinear_concat(Setup& setup) {
  std::vector<Derived<kernels::ByteTable>> tables;
  for (std::size_t at = 2; at < setup.node().inputs().size(); at += 3)
    tables.emplace_back(setup.keep({0, 1, at + 1, at + 2}));
  return [axis = setup.required<std::int64_t>("axis"), tables](Call& call) mutable {
    const ElementType type = call.input(1).type();
    const kernels::ByteParams wanted = single_params(byte_params(call.input(0), &call.input(1), type));
    std::vector<Tensor> parts;
    for (std::size_t at = 2; at < call.input_count(); at += 3)
      parts.push_back(requantized(call, at, wanted, tables[at / 3]));
    call.set_output(concatenate(call, parts, axis));
  };
}

/// Input 1 holds the result for each of the 256 bit patterns of input 0.
void table(Call& call) {
  const Tensor &input = call.input(0), &entries = call.input(1);
  if (!is_8_bit(input.type()) || !is_8_bit(entries.type()) || entries.size() != 256)
    fail_input("expected bytes, and a table of 256");
  kernels::ByteTable results;
  std::copy_n(entries.bytes(), results.size(), results.begin());
  kernels::look_up(call.kernels(), input.bytes(), count_of(input), results,
                   call.output(entries.type(), input.shape()).bytes());
}

constexpr OpEntry kQuantizedOps[] = {
    {.op = "Cast", .create = create_cast, .takes_half = true},
    {.op = "CastLike", .create = create_cast, .takes_half = true},
    {.op = "DynamicQuantizeLinear", .create = stateless<dynamic_quantize_linear>, .max_outputs = 3},
    {.op = "QuantizeLinear", .create = quantize_linear, .takes_half = true},
    {.op = "QuantizeLinear", .create = quantize_linear, .domain = ir::kMicrosoft, .takes_half = true},
    {.op = "DequantizeLinear", .create = dequantize_linear, .takes_half = true},
    {.op = "DequantizeLinear", .create = dequantize_linear, .domain = ir::kMicrosoft, .takes_half = true},
    {"QLinearAdd", stateless<qlinear_binary<kernels::add>>, ir::kMicrosoft},
    {"QLinearMul", stateless<qlinear_binary<kernels::mul>>, ir::kMicrosoft},
    {"QLinearSigmoid", qlinear_sigmoid, ir::kMicrosoft},
    {"QLinearLeakyRelu", qlinear_leaky_relu, ir::kMicrosoft},
    {"QLinearConcat", qlinear_concat, ir::kMicrosoft},
    {"QLinearWhere", stateless<qlinear_where>, ir::kMicrosoft},
    {"Table", stateless<table>, kPrivate},
};

}  // namespace

std::span<const OpEntry> quantized_ops() { return kQuantizedOps; }

}  // namespace qfuse::runtime
