#include "runtime/integer_groups.h"

#include "core/convert.h"
#include "core/element_type.h"
#include "core/narrow_types.h"
#include "core/shape.h"
#include "ir/op_traits.h"
#include "ir/queries.h"
#include "qdq/op_table.h"
#include "qdq/quantizer_nodes.h"
#include "runtime/registry.h"

namespace qfuse::runtime {
namespace {

/// An op between a DQ on its first input and a Q on its first output, and the patch that replaces the three.
struct Group {
  const ir::Node& node;
  const ir::Value* input;
  QuantParams from, to;
  const ir::Value* output;
  ir::Patch patch;

  const ir::Value* scale(const QuantParams& params) { return patch.constant("scale", scale_tensor(params)); }
  const ir::Value* zero_point(const QuantParams& params) {
    return patch.constant("zero_point", zero_point_tensor(params));
  }

  /// The bytes, and both ends' parameters.
  ir::Values operands() { return {input, scale(from), zero_point(from), scale(to), zero_point(to)}; }

  /// The op with other inputs, writing the Q's output.
  ir::NodeSpec on_bytes(ir::Values inputs) const {
    ir::NodeSpec spec = node.spec();
    spec.inputs = std::move(inputs);
    spec.outputs[0] = output;
    return spec;
  }

  /// The same, as the op's integer form.
  ir::NodeSpec fused(ir::Values inputs) const {
    ir::NodeSpec spec = on_bytes(std::move(inputs));
    spec.op = "QLinear" + spec.op;
    spec.domain = kPrivate;
    spec.outputs.resize(1);
    return spec;
  }

  ir::Patch finish(ir::NodeSpec spec) {
    patch.add(std::move(spec));
    return std::move(patch);
  }
};

/// Appends the op's inputs from `first` on as float constants. False if one is not constant.
bool append_real_constants(Group& group, std::size_t first, ir::Values& operands) {
  for (std::size_t index = first; index < group.node.inputs().size(); ++index) {
    const ir::Value* input = group.node.input(index);
    const std::optional<Tensor> real = input ? real_constant(*input) : std::nullopt;
    if (input && !real) return false;
    operands.push_back(real ? group.patch.constant(input->name(), *real) : nullptr);
  }
  return true;
}

ir::Outcome fuse_conv_transpose(Group& group) {
  const ir::Node* dequantize = qdq::dequantize_of(group.node.input(1));
  const std::optional<QuantParams> weight = dequantize ? qdq::constant_params(*dequantize) : std::nullopt;
  if (!weight || !is_8_bit(weight->type)) return ir::Declined{"its weight is not 8-bit with constant parameters"};
  const std::optional<std::size_t> rank = dequantize->input(0)->rank();
  if (!weight->per_tensor() && (!rank || resolve_axis(weight->axis, *rank) != 1)) {
    return ir::Declined{"the weight's scales do not follow its output channels"};
  }
  ir::Values operands = group.operands();
  operands.insert(operands.begin() + 3, {dequantize->input(0), group.scale(*weight), group.zero_point(*weight)});
  if (!append_real_constants(group, 2, operands)) return ir::Declined{"its bias is not constant"};
  return group.finish(group.fused(operands));
}

ir::Outcome fuse_softmax(Group& group) {
  ir::NodeSpec spec = group.fused(group.operands());
  spec.domain = ir::kMicrosoft;
  spec.attributes["opset"] = std::int64_t{13};
  return group.finish(std::move(spec));
}

ir::Outcome fuse_normalization(Group& group) {
  if (is_used(group.node.output(1)) || is_used(group.node.output(2))) return ir::Declined{"its moments are read"};
  ir::Values operands = group.operands();
  if (!append_real_constants(group, 1, operands)) return ir::Declined{"its scale or bias is not constant"};
  return group.finish(group.fused(operands));
}

ir::Outcome fuse_resize(Group& group) {
  const ir::Node& node = group.node;
  const bool plain = node.attribute<std::string>("mode", "nearest") == "linear" && node.integer("antialias", 0) == 0 &&
                     node.attribute<std::string>("coordinate_transformation_mode", "") != "tf_crop_and_resize" &&
                     node.attribute<std::string>("keep_aspect_ratio_policy", "stretch") == "stretch";
  if (!plain) return ir::Declined{"it is no plain linear interpolation"};
  ir::Values operands = group.operands();
  operands.insert(operands.begin() + 1, {nullptr, node.input(2), node.input(3)});
  return group.finish(group.fused(operands));
}

ir::Outcome pad_bytes(Group& group) {
  const ir::Node& node = group.node;
  const std::optional<Tensor> fill = node.input(2) ? real_constant(*node.input(2)) : scalar_tensor(0.0F);
  if (!fill) return ir::Declined{"its fill value is not constant"};
  const std::int32_t integer = group.to.quantize(fill->size() == 0 ? 0 : to_scalar<float>(*fill));
  const ir::Value* input = group.input;
  if (group.from != group.to) {
    const auto unchanged = [](const Tensor& real) { return real; };
    input = group.patch.compute(input->name(), table_node(input, group.from, group.to, unchanged, group.patch));
  }
  const ir::Value* byte = group.patch.constant("fill", converted(scalar_tensor(integer), group.to.type));
  return group.finish(group.on_bytes({input, node.input(1), byte, node.input(3)}));
}

}  // namespace

std::optional<Tensor> real_constant(const ir::Value& value) {
  if (value.constant()) return *value.constant();
  const ir::Node* dequantize = qdq::dequantize_of(&value);
  const std::optional<QuantParams> params = dequantize ? qdq::constant_params(*dequantize) : std::nullopt;
  if (!params || !dequantize->constant_input(0)) return std::nullopt;
  return dequantized(*dequantize->constant_input(0), *params);
}

ir::Outcome fuse_private_group(const ir::Node& node) {
  const bool is_norm = has_trait(node, ir::kCentres);
  if (!is_norm && !is_any_of(node, {"ConvTranspose", "Pad", "Resize", "Softmax"})) return ir::no_match;
  const ir::Node *dequantize = qdq::dequantize_of(node.input(0)), *quantize = qdq::quantize_of(node.output());
  const std::optional<QuantParams> from = qdq::activation_params(dequantize), to = qdq::activation_params(quantize);
  if (!from || !to) return ir::no_match;
  Group group{node, dequantize->input(0), *from, *to, quantize->output()};
  if (node.is("ConvTranspose")) return fuse_conv_transpose(group);
  if (node.is("Pad")) return pad_bytes(group);
  if (node.is("Resize")) return fuse_resize(group);
  return is_norm ? fuse_normalization(group) : fuse_softmax(group);
}

ir::Outcome scale_conv_sums(const ir::Node& conv) {
  if (!conv.is("Conv")) return ir::no_match;
  const ir::Node *input = qdq::dequantize_of(conv.input(0)), *weight = qdq::dequantize_of(conv.input(1));
  const std::optional<QuantParams> from = qdq::activation_params(input);
  const std::optional<QuantParams> params = weight ? qdq::constant_params(*weight) : std::nullopt;
  if (!from || !params || !is_8_bit(params->type) || !weight->constant_input(0)) return ir::no_match;
  if (!params->per_tensor() && resolve_axis(params->axis, weight->constant_input(0)->rank()) != 0)
    return ir::Declined{"the weight's scales do not follow its output channels"};
  Group group{conv, input->input(0), *from, {}, conv.output()};
  ir::NodeSpec spec = group.on_bytes({group.input, group.scale(*from), group.zero_point(*from), weight->input(0),
                                      group.scale(*params), group.zero_point(*params), conv.input(2)});
  spec.op = "ScaledConv";
  spec.domain = kPrivate;
  return group.finish(std::move(spec));
}

ir::Outcome widen_weight(const ir::Node& layer) {
  if (!has_role(layer, qdq::Role::layer)) return ir::no_match;
  const ir::Node* dequantize = qdq::dequantize_of(layer.input(1));
  const Tensor* weights = dequantize ? dequantize->constant_input(0) : nullptr;
  if (!weights || is_floating(weights->type()) || bits_of(weights->type()) >= 8) return ir::no_match;
  if (!qdq::activation_params(qdq::dequantize_of(layer.input(0)))) return ir::no_match;
  const Tensor* zero_point = dequantize->constant_input(2);
  if (dequantize->integer("block_size", 0) != 0) return ir::Declined{"its scales are in blocks"};
  if (dequantize->input(2) && (!zero_point || zero_point->type() != weights->type()))
    return ir::Declined{"its zero point is no constant of the weight's type"};
  ir::Patch patch;
  ir::NodeSpec wide = dequantize->spec();
  for (const std::size_t index : {0, 2}) {
    const ir::Value* narrow = dequantize->input(index);
    if (narrow)
      wide.inputs[index] = patch.constant(narrow->name(), converted(widened(*narrow->constant()), ElementType::int8));
  }
  patch.set_input(layer, 1, patch.compute(layer.input(1)->name(), std::move(wide), layer.input(1)->type));
  return patch;
}

ir::NodeSpec table_node(const ir::Value* input, const QuantParams& from, const QuantParams& to,
                        FunctionRef<Tensor(const Tensor&)> function, ir::Patch& patch) {
  Tensor every_byte(from.type, {256});
  for (int bits = 0; bits < 256; ++bits) every_byte.bytes()[bits] = static_cast<std::byte>(bits);
  const Tensor results = converted(function(dequantized(every_byte, from)), ElementType::float32);
  return {.op = "Table", .inputs = {input, patch.constant("table", quantized(results, to))}, .domain = kPrivate};
}

}  // namespace qfuse::runtime
