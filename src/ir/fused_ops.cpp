#include "ir/fused_ops.h"

#include <numbers>

#include "core/convert.h"
#include "core/element_type.h"
#include "core/shape.h"
#include "ir/op_facts.h"
#include "ir/queries.h"

namespace qfuse::ir {
namespace {

/// Writes the standard nodes that take a fused node's place.
class Expansion {
 public:
  explicit Expansion(const Node& node) : node_(node) {
    // After another fused op an activation's type is unknown, but a weight's is not.
    for (const Value* input : node.inputs()) {
      if (input && is_floating(input->type.element)) type_ = input->type.element;
    }
  }

  const Node& node() const { return node_; }

  const Value* op(const std::string& op, Values inputs, Attributes attributes = {}) {
    const std::string name = std::exchange(named_, true) ? "" : node_.name();
    return patch_.compute(node_.output()->name() + "_" + op,
                          {op, std::move(inputs), {}, std::move(attributes), "", name}, {type_});
  }

  /// For a result that is no activation.
  const Value* integers(const std::string& op, Values inputs, ElementType type, Attributes attributes = {}) {
    return patch_.compute(node_.output()->name() + "_" + op, {op, std::move(inputs), {}, std::move(attributes)},
                          {type});
  }

  const Value* constant(const std::string& name, Tensor tensor) { return patch_.constant(name, std::move(tensor)); }

  /// The op that does the node's own work, and so keeps its name.
  const Value* main_op(NodeSpec spec) {
    spec.name = node_.name();
    spec.extras = node_.spec().extras;
    return patch_.compute(node_.output()->name() + "_" + spec.op, spec, {type_, node_.output()->type.shape});
  }

  void keep_name_for_main_op() { named_ = true; }

  const Value* number(float value) { return patch_.constant("constant", converted(scalar_tensor(value), type_)); }

  /// `value` itself if the node lacks that input.
  const Value* plus_input(const Value* value, std::size_t index) {
    return node_.input(index) ? op("Add", {value, node_.input(index)}) : value;
  }

  /// The node's own attributes, without those of its activation.
  Attributes layer_attributes() const {
    Attributes attributes = node_.spec().attributes;
    std::erase_if(attributes, [](const auto& attribute) { return attribute.first.starts_with("activation"); });
    return attributes;
  }

  void give(const Value* value, std::size_t output = 0) {
    if (node_.output(output)) patch_.add({.op = "Identity", .inputs = {value}, .outputs = {node_.output(output)}});
  }

  Patch finish(const Value* result) {
    give(result);
    return std::move(patch_);
  }

 private:
  const Node& node_;
  Patch patch_;
  ElementType type_ = ElementType::float32;
  bool named_ = false;
};

Outcome activate(Expansion& out, const Value* x, const std::vector<float>& params) {
  const auto activation = out.node().attribute<std::string>("activation", "");
  if (activation.empty()) return out.finish(x);
  if (activation == "Relu" || activation == "Sigmoid" || activation == "Tanh")
    return out.finish(out.op(activation, {x}));
  if (activation == "LeakyRelu" && !params.empty()) return out.finish(out.op(activation, {x}, {{"alpha", params[0]}}));
  if (params.size() == 2 && activation == "Clip")
    return out.finish(out.op(activation, {x, out.number(params[0]), out.number(params[1])}));
  if (params.size() == 2 && activation == "HardSigmoid")
    return out.finish(out.op(activation, {x}, {{"alpha", params[0]}, {"beta", params[1]}}));
  return Declined{"its activation is not known"};
}

Outcome fused_conv(Expansion& out) {
  const Node& node = out.node();
  const Value* product = out.op("Conv", {node.input(0), node.input(1), node.input(2)}, out.layer_attributes());
  return activate(out, out.plus_input(product, 3), node.attribute("activation_params", std::vector<float>{}));
}

Outcome fused_gemm(Expansion& out) {
  const Node& node = out.node();
  const bool leaky = node.attribute<std::string>("activation", "") == "LeakyRelu";
  return activate(out, out.op("Gemm", node.inputs(), out.layer_attributes()),
                  {node.attribute("activation_alpha", leaky ? 0.01F : 0.2F), node.attribute("activation_beta", 0.5F)});
}

Outcome fused_matmul(Expansion& out) {
  const Node& node = out.node();
  Values operands = node.inputs();
  for (const std::size_t side : {0, 1}) {
    const bool swaps = node.integer(side == 0 ? "transA" : "transB", 0) != 0;
    const bool rotates = node.integer(side == 0 ? "transBatchA" : "transBatchB", 0) != 0;
    const std::optional<std::size_t> rank = operands[side]->rank();
    if (!rank && rotates) return Declined{"the rank of an operand is not known"};
    if (!rank && swaps) operands[side] = out.op("Einsum", {operands[side]}, {{"equation", "...ij->...ji"}});
    if (!rank || *rank < 2 || !(swaps || rotates)) continue;
    Shape order = all_axes(*rank);
    if (rotates) std::rotate(order.begin(), order.begin() + 1, order.end() - 1);
    if (swaps) std::swap(order.end()[-1], order.end()[-2]);
    operands[side] = out.op("Transpose", {operands[side]}, {{"perm", order}});
  }
  const Value* product = out.op("MatMul", operands);
  const float alpha = node.attribute("alpha", 1.0F);
  return out.finish(alpha == 1 ? product : out.op("Mul", {product, out.number(alpha)}));
}

/// x * (1 + curve) / 2
Outcome gate(Expansion& out, const Value* x, const Value* curve) {
  return out.finish(out.op("Mul", {out.op("Mul", {x, out.op("Add", {curve, out.number(1)})}), out.number(0.5F)}));
}

Outcome gelu(Expansion& out) {
  const Value* x = out.plus_input(out.node().input(0), 1);
  return gate(out, x, out.op("Erf", {out.op("Div", {x, out.number(std::numbers::sqrt2_v<float>)})}));
}

Outcome fast_gelu(Expansion& out) {
  const Value* x = out.plus_input(out.node().input(0), 1);
  const Value* cubic = out.op("Mul", {out.op("Pow", {x, out.number(3)}), out.number(0.044715F)});
  const Value* factor = out.number(std::numbers::sqrt2_v<float> * std::numbers::inv_sqrtpi_v<float>);
  return gate(out, x, out.op("Tanh", {out.op("Mul", {out.op("Add", {x, cubic}), factor})}));
}

Outcome quick_gelu(Expansion& out) {
  const Value* x = out.node().input(0);
  const float alpha = out.node().attribute("alpha", 1.702F);
  return out.finish(out.op("Mul", {x, out.op("Sigmoid", {alpha == 1 ? x : out.op("Mul", {x, out.number(alpha)})})}));
}

Outcome skip_layer_normalization(Expansion& out) {
  const Node& node = out.node();
  for (const Value* moment : {node.output(1), node.output(2)}) {
    if (is_used(moment)) return Declined{"its training outputs are in use"};
  }
  const Value* sum = out.plus_input(out.plus_input(node.input(0), 4), 1);
  out.give(sum, 3);
  return out.finish(out.op("LayerNormalization", {sum, node.input(2), node.input(3)},
                           {{"epsilon", node.attribute("epsilon", 1e-12F)}}));
}

Outcome skip_simplified_normalization(Expansion& out) {
  const Node& node = out.node();
  if (is_used(node.output(1)) || is_used(node.output(2))) return Declined{"its training outputs are in use"};
  out.keep_name_for_main_op();
  const Value* sum = out.plus_input(out.plus_input(node.input(0), 3), 1);
  out.give(sum, 3);
  return out.finish(out.main_op({"SimplifiedLayerNormalization",
                                 {sum, node.input(2)},
                                 {},
                                 {{"axis", std::int64_t{-1}}, {"epsilon", node.attribute("epsilon", 1e-12F)}}}));
}

Outcome embed_layer_normalization(Expansion& out) {
  enum : std::size_t { kTokens, kSegments, kWords, kPlaces, kSegmentRows, kGain, kBias, kMask, kPositions };
  const Node& node = out.node();
  if (!node.input(kWords) || !node.input(kPlaces) || !node.input(kGain)) fail_input("a table or the gain is missing");
  out.keep_name_for_main_op();
  const auto list = [&](std::int64_t number) { return out.constant("index", vector_tensor(Shape{number})); };
  const auto length_of_axis = [&](std::int64_t axis) {
    return out.integers("Shape", {node.input(kTokens)}, ElementType::int64, {{"start", axis}, {"end", axis + 1}});
  };
  const Value* places = node.input(kPositions)
                            ? out.op("Gather", {node.input(kPlaces), node.input(kPositions)})
                            : out.op("Slice", {node.input(kPlaces), list(0), length_of_axis(1), list(0)});
  const Value* sum = out.op("Add", {out.op("Gather", {node.input(kWords), node.input(kTokens)}), places});
  if (node.input(kSegments) && node.input(kSegmentRows))
    sum = out.op("Add", {sum, out.op("Gather", {node.input(kSegmentRows), node.input(kSegments)})});
  out.give(sum, 2);
  if (node.output(1) && node.input(kMask)) {
    out.give(
        out.integers("ReduceSum", {node.input(kMask), list(1)}, ElementType::int32, {{"keepdims", std::int64_t{0}}}),
        1);
  } else if (node.output(1)) {
    out.give(out.integers("ConstantOfShape", {length_of_axis(0)}, ElementType::int32,
                          {{"value", vector_tensor(std::vector{0})}}),
             1);
  }
  return out.finish(out.main_op({"LayerNormalization",
                                 {sum, node.input(kGain), node.input(kBias)},
                                 {},
                                 {{"epsilon", node.attribute("epsilon", 1e-12F)}}}));
}

Outcome packed_attention(Expansion& out) {
  enum : std::size_t { kInput, kWeight, kBias, kMask, kPast, kScoreBias };
  const Node& node = out.node();
  const Tensor* weight = stored_tensor(*node.input(kWeight));
  if (!weight || weight->rank() != 2) return Declined{"its weight is no constant matrix"};
  if (node.input(kPast) || is_used(node.output(1)) || node.integer("do_rotary", 0) != 0)
    return Declined{"it has a past, or rotates"};
  const Shape widths = node.attribute("qkv_hidden_sizes", Shape(3, weight->shape()[1] / 3));
  if (widths.size() != 3) fail_input("qkv_hidden_sizes: expected 3 numbers, found {}", widths.size());

  out.keep_name_for_main_op();
  NodeSpec core{.op = "MultiHeadAttention", .attributes = node.spec().attributes, .domain = kMicrosoft};
  std::erase_if(core.attributes, [](const auto& attribute) {
    return attribute.first != "num_heads" && attribute.first != "scale" && attribute.first != "unidirectional" &&
           attribute.first != "mask_filter_value";
  });
  const auto list = [&](std::int64_t number) { return out.constant("index", vector_tensor(Shape{number})); };
  for (std::int64_t first = 0; const std::int64_t width : widths) {
    const auto columns = [&](std::size_t index) {
      return out.op("Slice", {node.input(index), list(first), list(first + width), list(-1)});
    };
    const Value* product = out.op("MatMul", {node.input(kInput), columns(kWeight)});
    core.inputs.push_back(node.input(kBias) ? out.op("Add", {product, columns(kBias)}) : product);
    first += width;
  }
  core.inputs.insert(core.inputs.end(), {nullptr, node.input(kMask), node.input(kScoreBias)});
  return out.finish(out.main_op(std::move(core)));
}

struct FusedOp {
  std::string_view op;
  std::size_t required_inputs;
  Outcome (*expand)(Expansion&);
  std::int64_t opset = 13;
};

constexpr FusedOp kFusedOps[] = {
    {"FusedConv", 2, fused_conv},
    {"FusedGemm", 2, fused_gemm},
    {"FusedMatMul", 2, fused_matmul},
    {"Gelu", 1, gelu},
    {"BiasGelu", 2, gelu},
    {"FastGelu", 1, fast_gelu},
    {"QuickGelu", 1, quick_gelu},
    {"SkipLayerNormalization", 3, skip_layer_normalization, 17},
};

constexpr FusedOp kOpenedOps[] = {
    {"Attention", 2, packed_attention},
    {"EmbedLayerNormalization", 1, embed_layer_normalization, 17},
    {"SkipSimplifiedLayerNormalization", 3, skip_simplified_normalization},
};

const FusedOp* find_fused_op(std::span<const FusedOp> ops, const Node& node) {
  const auto found = std::ranges::find_if(ops, [&](const FusedOp& fused) { return node.is(fused.op, kMicrosoft); });
  return found == ops.end() ? nullptr : &*found;
}

Outcome expand_any_of(std::span<const FusedOp> ops, const Node& node) {
  const FusedOp* fused = find_fused_op(ops, node);
  if (!fused) return no_match;
  for (std::size_t index = 0; index < fused->required_inputs; ++index) {
    if (!node.input(index)) fail_input("input {} is missing", index);
  }
  if (!node.output()) fail_input("it has no output");
  Expansion expansion(node);
  return fused->expand(expansion);
}

std::int64_t opset_for_any_of(std::span<const FusedOp> ops, const Graph& graph) {
  std::int64_t opset = 0;
  for_each_node(graph, [&](const Node& node) {
    if (const FusedOp* fused = find_fused_op(ops, node)) opset = std::max(opset, fused->opset);
  });
  return opset;
}

}  // namespace

Outcome expand_fused_op(const Node& node) { return expand_any_of(kFusedOps, node); }

Outcome open_fused_op(const Node& node) { return expand_any_of(kOpenedOps, node); }

std::int64_t opset_for_fused_ops(const Graph& graph) { return opset_for_any_of(kFusedOps, graph); }

std::int64_t opset_for_opening(const Graph& graph) { return opset_for_any_of(kOpenedOps, graph); }

}  // namespace qfuse::ir
