// Which groups of DQ, op and Q ONNX Runtime's CPU provider turns into integer kernels, on x86 with default options.
#include <bit>

#include "core/element_type.h"
#include "qdq/op_table.h"
#include "targets/onnxruntime/optimizer.h"
#include "targets/onnxruntime/target.h"
#include "targets/operands.h"

namespace qfuse::targets::onnxruntime {
namespace {

using enum ElementType;
constexpr std::int64_t kNewestOpset = 27;

/// A layer with its DQs and its Q, each null if it has none.
struct Group {
  explicit Group(const ir::Node& layer)
      : node(layer),
        input(dequantize_before(layer, 0)),
        weight(dequantize_before(layer, 1)),
        bias(dequantize_before(layer, 2)),
        output(qdq::quantize_of(layer.output())) {}

  const ir::Node& node;
  const ir::Node *input, *weight, *bias, *output;
};

bool feeds_a_quantize(const ir::Node& node) {
  return std::ranges::any_of(node.output()->uses(), [&](const ir::Use& use) {
    return qdq::is_quantize(*use.node) && &use.node->graph() == &node.graph();
  });
}

/// A Relu or Clip with one reader counts as part of the group. The redundant ones are gone by now.
Verdict clamp_in_the_way(const ir::Node& node) {
  const ir::Node* clamp = node.output()->uses().size() == 1 ? node.output()->uses()[0].node : nullptr;
  if (!clamp || !(clamp->is("Relu") || clamp->is("Clip")) || !clamp->output()->sole_consumer()) return std::nullopt;
  if (qdq::quantize_of(clamp->output()))
    return in_float("a Relu or Clip stands between it and a Q whose range reaches past that clamp's");
  return in_float("a Relu or Clip follows it, and no Q follows that", node.is("Conv") ? Cure::quantize : Cure::convert);
}

Problem unshifted_int8() {
  return in_float(
      "an int8 activation beside it has several readers or no stated zero point, so it is not turned into uint8",
      Cure::convert);
}

Verdict activation_types(const Group& group) {
  const ElementType input = integer_type(*group.input), output = group.output ? integer_type(*group.output) : input;
  for (const ElementType type : {input, output}) {
    if (!kSpec.takes_activations(type)) return in_float(text("there is no kernel for {} activations", type));
  }
  if (input == int8 && group.input->constant_input(0) &&
      !(group.node.is("Gemm") && integer_type(*group.weight) == int8))
    return in_float("its first operand is an int8 constant");
  // Only QGemm has a kernel for int8 times int8 that is used by default.
  const bool signed_gemm = group.node.is("Gemm") && integer_type(*group.weight) == int8;
  return input != output || (input == int8 && !signed_gemm) ? Verdict(unshifted_int8()) : std::nullopt;
}

bool has_per_tensor_activations(const Group& group) {
  return is_per_tensor(*group.input) && (!group.output || is_per_tensor(*group.output));
}

Problem several_scales() { return in_float("an activation beside it has several scales"); }

/// It looks at the scales of a MatMul that a Q follows, and at some of a Gemm's. Other groups it fuses blindly.
Verdict checked_scales(const Group& group) {
  const bool gemm = group.node.is("Gemm"), rounded_matmul = group.node.is("MatMul") && group.output;
  if (!gemm && !rounded_matmul) return std::nullopt;
  if (!has_per_tensor_activations(group)) return several_scales();
  if (gemm ? is_blocked(*group.weight) : !scales_outputs(group.node, *group.weight))
    return in_float("its weight's scales do not lie along the output channels");
  return std::nullopt;
}

Verdict bias_form(const Group& group) {
  const ir::Node& node = group.node;
  if (!node.input(2)) return std::nullopt;
  const bool merged = node.spec().attributes.contains(kStoredOp);
  if (!group.bias || integer_type(*group.bias) != int32) {
    const char* form = group.bias ? "not int32" : "float";
    return in_float(merged ? text("it is merged with the Add after it into a Gemm, whose bias is {}", form)
                           : text("its bias is {}", form),
                    group.bias ? Cure::quantize : Cure::convert);
  }
  if (node.attribute("alpha", 1.0F) != 1 || node.attribute("beta", 1.0F) != 1)
    return in_float("it has a bias, and its alpha or beta is not 1");
  if (node.is("Conv") && !has_scale_of_sums(*group.bias, *group.input, *group.weight))
    return in_float("its bias's scale is not the input's times the weight's");
  return std::nullopt;
}

Verdict obstacle_to_fusion(const Group& group) {
  const ir::Node& node = group.node;
  if (node.is("ConvTranspose")) return in_float("there is no integer kernel for ConvTranspose", Cure::none);
  if (Verdict missing = missing_operand(node, group.input, group.weight)) return missing;
  if (Verdict clamp = clamp_in_the_way(node)) return clamp;
  if (!group.output && feeds_a_quantize(node)) return in_float("its result goes to a Q and also elsewhere");
  if (!group.output && node.is("Conv")) return in_float("no Q follows it, and no integer Conv gives floats");
  if (!is_8_bit(integer_type(*group.weight)))
    return in_float(text("there is no kernel for quantized inputs and {} weights", integer_type(*group.weight)));
  Verdict obstacle = activation_types(group);
  if (!obstacle) obstacle = checked_scales(group);
  if (!obstacle) obstacle = bias_form(group);
  // Another type or bias would not help such a group, so converting is no cure.
  return obstacle && !has_per_tensor_activations(group) ? several_scales() : obstacle;
}

/// What it fuses without checking.
Verdict defect_of_fusion(const Group& group) {
  if (!has_per_tensor_activations(group))
    return refused("it is fused although an activation has several scales, and then fails to run");
  const Tensor* scales = group.weight->constant_input(1);
  const bool one_block = is_blocked(*group.weight) && group.weight->integer("axis", 1) == 0 && scales &&
                         scales->rank() == 2 && scales->shape()[0] == 1;
  if (!one_block && !scales_outputs(group.node, *group.weight))
    return refused("its weight's scales do not lie along the output channels, but the integer kernel takes them so");
  if (group.bias && !has_scale_of_sums(*group.bias, *group.input, *group.weight))
    return refused("its bias's scale is not the input's times the weight's, but the integer kernel takes it so");
  return std::nullopt;
}

/// A float input times a quantized matrix becomes a MatMulNBits.
bool becomes_packed(const Group& group) {
  constexpr std::int64_t kSmallestBlock = 16;
  const ir::Node& node = group.node;
  if (!(node.is("MatMul") || node.is("Gemm")) || group.input || !group.weight) return false;
  if (clamp_in_the_way(node) || feeds_a_quantize(node)) return false;
  const ir::Node& weight = *group.weight;
  const Tensor *values = weight.constant_input(0), *scales = weight.constant_input(1);
  if (!values || !scales || values->rank() != 2 || bits_of(values->type()) > 8 || is_floating(values->type()))
    return false;
  if (node.integer("transA", 0) != 0 || node.integer("transB", 0) != 0 || node.attribute("alpha", 1.0F) != 1)
    return false;
  if (const ir::Value* bias = node.input(2)) {
    const auto& dims = bias->type.shape;
    if (node.attribute("beta", 1.0F) != 1 || !dims || dims->size() != 1 || dims->front().size != values->shape()[1])
      return false;
  }
  const std::int64_t block = weight.integer("block_size", 0), axis = weight.integer("axis", 1);
  if (block != 0) return axis == 0 && block >= kSmallestBlock && std::has_single_bit(static_cast<std::uint64_t>(block));
  return scales->rank() == 0 || (axis == 1 && scales->shape() == Shape{values->shape()[1]});
}

Verdict judge_layer(const ir::Node& node) {
  const Group group(node);
  if (becomes_packed(group)) return std::nullopt;
  if (Verdict obstacle = obstacle_to_fusion(group)) return obstacle;
  if (Verdict defect = defect_of_fusion(group)) return defect;
  if (integer_type(*group.input) != uint8) return std::nullopt;
  return saturation(node, group.weight->constant_input(0), kSpec.pairing);
}

Verdict judge_integer_layer(const ir::Node& node, const ir::OpTraits& kind) {
  const Tensor* input_scale = node.is("QLinearMatMul") ? node.constant_input(1) : nullptr;
  if (input_scale && input_scale->size() != 1) return refused("its input has a scale for each row");
  const ir::Value* zero_point = node.input(kind.positions().input.zero_point);
  // ConvInteger has no kernel that adds in 16 bits, and neither have int8 inputs.
  if (node.is("ConvInteger") || (zero_point ? zero_point : node.input(0))->type.element == int8) return std::nullopt;
  return saturation(node, node.constant_input(kind.positions().weight.values), kSpec.pairing);
}

/// An op that is no layer is worth a finding only where the file has put it between a DQ and a Q.
Verdict judge_between_pairs(const ir::Node& node) {
  const bool selects = node.is("Where");
  const ir::Node *input = dequantize_before(node, selects ? 1 : 0), *output = qdq::quantize_of(node.output());
  if (!input || !output) return std::nullopt;
  const qdq::OpSpec* row = qdq::find_spec(node);
  if (moves_data(node) || node.is("ReduceMax") || node.is("ReduceMin")) {
    if (integer_type(*input) != integer_type(*output) && is_8_bit(integer_type(*input)) &&
        is_8_bit(integer_type(*output)))
      return unshifted_int8();
    if (qdq::constant_params(*input) == qdq::constant_params(*output)) return std::nullopt;
    return in_float("it only moves data, but the parameters before and after it differ");
  }
  if (!selects && (!row || row->fused.empty()))
    return in_float("it lies between a DQ and a Q, but there is no integer kernel for it", Cure::none);
  const ElementType type = integer_type(*output);
  if (!kSpec.takes_activations(type)) return in_float(text("there is no kernel for {} activations", type));
  for (std::size_t index = selects ? 1 : 0; index < node.inputs().size(); ++index) {
    const ir::Node* operand = dequantize_before(node, index);
    if (!operand) return in_float("one of its operands does not come from a DQ");
    if (integer_type(*operand) == type) continue;
    return operand->constant_input(0)
               ? in_float("its constant operand has another type than its activations", Cure::convert)
               : unshifted_int8();
  }
  const char* obstacle = row ? row->obstacle_for(node) : nullptr;
  return obstacle ? Verdict(refused(text("it is fused, although {}", obstacle), Cure::convert)) : std::nullopt;
}

Verdict judge_quantize(const ir::Node& node) {
  if (static_cast<ElementType>(node.integer("output_dtype", 0)) != int8 || integer_type(node) != uint8)
    return std::nullopt;
  const bool added = node.spec().attributes.contains(kStoredOp);
  return refused(text("{} has an output_dtype of int8 but gets a uint8 zero point, so loading fails",
                      added ? "the Q that ONNX Runtime adds beside it" : "it"),
                 Cure::convert);
}

Verdict judge(const ir::Node& node) {
  if (is_layer(node)) return judge_layer(node);
  if (const ir::OpTraits* kind = integer_layer(node)) return judge_integer_layer(node, *kind);
  if (qdq::is_quantize(node)) return judge_quantize(node);
  return judge_between_pairs(node);
}

}  // namespace

void check(ir::Model& model, Report& report) {
  if (model.opset() > kNewestOpset) {
    ir::for_each_node(model.graph(), [&](const ir::Node& node) {
      if (node.is("QuantizeLinear"))
        report.add(node.display_name(), node.op(),
                   refused(text("there is no kernel for it after opset {}", kNewestOpset)));
    });
  }
  apply_basic_level(model);
  prepare_for_cpu(model);
  report.judge_nodes(model.graph(), judge);
}

}  // namespace qfuse::targets::onnxruntime
