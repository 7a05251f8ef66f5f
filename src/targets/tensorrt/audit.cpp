// TensorRT's published rules for explicit quantization, and those of its ONNX parser.
#include "core/convert.h"
#include "core/element_type.h"
#include "runtime/fold_constants.h"
#include "targets/operands.h"
#include "targets/tensorrt/target.h"

namespace qfuse::targets::tensorrt {
namespace {

using enum ElementType;

Verdict judge_op(const ir::Node& node) {
  if (is_fused_op(node)) return refused("the parser has none of the qoperator format's ops", Cure::convert);
  if (is_dynamic_or_packed_op(node)) return refused("the parser has no ops for dynamic quantization or packed weights");
  if (is_quantizer(node) && !node.domain().empty()) return refused("it is not in the standard domain");
  if (const char* reason = obstacle(node)) return refused(reason, Cure::export_again);
  return std::nullopt;
}

bool is_narrow_float(ElementType type) { return type == float8e4m3fn || type == float4e2m1; }

Verdict judge_type(const ir::Node& quantizer) {
  constexpr float kMiddleOfUint8 = 128;
  const ElementType type = integer_type(quantizer);
  const bool constant = quantizer.constant_input(0) != nullptr;
  if (type == int32) return refused("it gives an int32 bias, and biases must be float", Cure::convert);
  if (is_narrow_float(type) || (constant ? kSpec.takes_weights(type) : kSpec.takes_activations(type)))
    return std::nullopt;
  const Tensor* zero_points = quantizer.constant_input(2);
  const bool centred =
      type == uint8 && !constant && zero_points && to_vector<float>(*zero_points) == std::vector{kMiddleOfUint8};
  return refused(text("the parser takes no {} {}", type, constant ? "weights" : "activations"),
                 centred ? Cure::convert : Cure::quantize);
}

Verdict judge_quantizer(const ir::Node& node) {
  if (Verdict type = judge_type(node)) return type;
  if (has_offset(node)) return refused("its zero point is not 0");
  const Tensor* scales = node.constant_input(1);
  if (is_narrow_float(integer_type(node)) && is_blocked(node)) return std::nullopt;
  if (!scales || !std::ranges::all_of(to_vector<float>(*scales), [](float scale) { return scale > 0; }))
    return refused("its scale is no positive constant");
  if (const std::int64_t size = node.integer("block_size", 0);
      size != 0 && integer_type(node) == int4 && (size < kSpec.blocks.least_size || size > kSpec.blocks.greatest_size))
    return refused("its blocks are not of 64 or 128 inputs");
  if (is_per_tensor(node)) return std::nullopt;
  if (!node.constant_input(0)) return refused("an activation must have a single scale");
  if (!node.spec().attributes.contains("axis"))
    return refused("it states no axis, and the parser's default is not ONNX's", Cure::convert);
  return std::nullopt;
}

Verdict judge_layer(const ir::Node& node) {
  const ir::Node *input = dequantize_above(node.input(0), moves_data),
                 *weight = dequantize_above(node.input(1), moves_data);
  if (Verdict missing = missing_operand(node, input, weight)) return missing;
  if (integer_type(*weight) == int4) return in_float("int4 weights are dequantized for a float kernel");
  if (weight == qdq::dequantize_of(node.input(1)) && !is_narrow_float(integer_type(*weight)) &&
      !scales_outputs(node, *weight))
    return refused("its weight's scales do not lie along the output channels");
  return std::nullopt;
}

Verdict judge_residual(const ir::Node& add) {
  const auto is_integer_conv = [](const ir::Value* value) {
    return value->produced_by("Conv") && value->sole_consumer() && !judge_layer(*value->producer());
  };
  const auto needs_no_pair = [](const ir::Value* value) {
    return value->constant() || dequantize_above(value, moves_data);
  };
  if (std::ranges::none_of(add.inputs(), is_integer_conv) || std::ranges::any_of(add.inputs(), needs_no_pair))
    return std::nullopt;
  return in_float("its skip input is not quantized, so the Conv before it has to give floats");
}

Verdict judge(const ir::Node& node) {
  if (judge_op(node)) return std::nullopt;  // reported already
  if (is_quantizer(node)) return judge_quantizer(node);
  if (is_layer(node)) return judge_layer(node);
  if (node.input(0) && node.input(0)->type.element == int8)
    return refused("it works on int8 values, which only a DQ may read", Cure::convert);
  return node.is("Add") ? judge_residual(node) : std::nullopt;
}

}  // namespace

void check(ir::Model& model, Report& report) {
  // The parser meets every op, also one that the builder would fold.
  ir::for_each_node(model.graph(), [&](const ir::Node& node) {
    if (const Verdict verdict = judge_op(node)) report.add(node.display_name(), node.op(), *verdict);
  });
  ir::rewrite(model, {runtime::fold_constants, fold_weight_transpose});
  report.judge_nodes(model.graph(), judge);
}

}  // namespace qfuse::targets::tensorrt
