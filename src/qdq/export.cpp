#include "qdq/export.h"

#include "core/block_params.h"
#include "core/element_type.h"
#include "core/narrow_types.h"
#include "ir/op_facts.h"
#include "ir/tidy.h"
#include "qdq/quantizer_nodes.h"

namespace qfuse::qdq {
namespace {

/// Gives `integers` the name and declaration of the graph's input or output `port`.
const ir::Value* take_place(ir::Model& model, const ir::Value& port, const ir::Value& integers, ElementType type) {
  model.edit(integers).type = {type, port.type.shape};
  model.edit(integers).declaration = std::exchange(model.edit(port).declaration, {});
  model.swap_names(port, integers);
  return &integers;
}

QuantParams port_params(const ir::Value& port, const ir::Node* conversion) {
  const std::optional<QuantParams> params = tensor_params(conversion);
  if (!params) {
    fail_unsupported("\"{}\" cannot be an integer input or output: it is a constant, or passes through unchanged",
                     port.name());
  }
  return *params;
}

ir::Outcome fake_quantize_blocks(const ir::Node& dequantize, const Tensor& integers) {
  const Tensor *scales = ir::float_constant(dequantize, 1), *zero_points = dequantize.constant_input(2);
  if (!scales || (dequantize.input(2) && !zero_points)) return ir::Declined{"its parameters are not constant"};
  if (is_floating(integers.type()) || is_narrow_float(integers.type()) || integers.type() == ElementType::int32)
    return ir::Declined{"its type is not one that weights are rounded to"};
  const std::int64_t axis = dequantize.integer("axis", 1), block_size = dequantize.integer("block_size", 0);
  Tensor real(ElementType::float32, integers.shape());
  dequantize_into(integers, read_block_params(*scales, zero_points, integers.type(), axis, real.shape(), block_size),
                  block_size, real);
  ir::Patch patch;
  const ir::Value& stored = *dequantize.input(0);
  ir::NodeSpec quantize{.op = "QuantizeLinear", .attributes = {{"axis", axis}, {"block_size", block_size}}};
  quantize.inputs = {
      patch.constant(stored.name() + "_float", std::move(real)), dequantize.input(1),
      zero_points ? dequantize.input(2) : patch.constant("zero_point", Tensor(integers.type(), scales->shape()))};
  patch.set_input(dequantize, 0, patch.compute(stored.name(), std::move(quantize), stored.type));
  return patch;
}

}  // namespace

ir::Outcome fake_quantize_constant(const ir::Node& dequantize) {
  const Tensor* integers = is_dequantize(dequantize) ? dequantize.constant_input(0) : nullptr;
  if (!integers) return ir::no_match;
  if (dequantize.integer("block_size", 0) != 0) return fake_quantize_blocks(dequantize, *integers);
  const std::optional<QuantParams> params = constant_params(dequantize);
  if (!params) return ir::Declined{"its parameters are not constant"};
  ir::Patch patch;
  Tensor real = dequantized(*integers, *params);
  if (params->type == ElementType::int32) {
    patch.make_constant(*dequantize.output(), std::move(real));
    return patch;
  }
  const ir::Value& stored = *dequantize.input(0);
  ir::NodeSpec quantize{.op = "QuantizeLinear", .domain = dequantize.domain()};
  quantize.inputs = {
      patch.constant(stored.name() + "_float", std::move(real)), dequantize.input(1),
      dequantize.input(2) ? dequantize.input(2) : patch.constant("zero_point", zero_point_tensor(*params))};
  if (!params->per_tensor()) quantize.attributes["axis"] = params->axis;
  patch.set_input(dequantize, 0, patch.compute(stored.name(), std::move(quantize), stored.type));
  return patch;
}

std::vector<IntegerPort> expose_integer_ports(ir::Model& model) {
  std::vector<IntegerPort> ports;
  ir::Values outputs = model.graph().outputs(), inputs = model.graph().inputs();
  for (const ir::Value*& input : inputs) {
    const ir::Node* quantize = quantize_of(input);
    if (input->type.element != ElementType::float32 || (!quantize && !input->is_graph_output())) continue;
    const QuantParams& params =
        ports.emplace_back(IntegerPort{input->name(), true, port_params(*input, quantize)}).params;
    const ir::Value* integers = model.add_value(input->name());
    model.insert_before(*quantize, {.op = "Identity", .inputs = {integers}, .outputs = quantize->outputs()});
    input = take_place(model, *input, *integers, params.type);
  }
  model.set_graph_inputs(model.graph(), inputs);

  for (const ir::Value* output : outputs) {
    if (output->type.element != ElementType::float32) continue;
    const ir::Node* dequantize = dequantize_of(output);
    const QuantParams& params =
        ports.emplace_back(IntegerPort{output->name(), false, port_params(*output, dequantize)}).params;
    // Through an Identity, because two outputs may hold the same integers. Tidying drops it where it can.
    const ir::Value* integers = model.add_value(output->name());
    model.insert_before(*dequantize, {.op = "Identity", .inputs = {dequantize->input(0)}, .outputs = {integers}});
    std::ranges::replace(outputs, output, take_place(model, *output, *integers, params.type));
  }
  model.set_graph_outputs(model.graph(), outputs);
  ir::rewrite(model, {ir::drop_no_op});
  return ports;
}

}  // namespace qfuse::qdq
