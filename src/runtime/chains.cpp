#include "runtime/chains.h"

#include "core/convert.h"
#include "ir/op_facts.h"
#include "ir/queries.h"
#include "qdq/quantizer_nodes.h"
#include "runtime/layer_steps.h"
#include "runtime/lowering.h"
#include "runtime/ops/chain.h"
#include "runtime/ops/packed_weights.h"

namespace qfuse::runtime {
namespace {

using LinkKind = Link::Kind;

struct Links {
  std::vector<Link> links;
  ir::Values operands;
  int nodes = 0;  // that it stands for
};

/// What a node does to the value `source`.
struct NodeLink {
  const ir::Value* source;
  Link link;
  const ir::Value* operand = nullptr;
};

/// The parameters of a DQ that gives float32 from bytes with one scale.
std::optional<QuantParams> params_behind(const ir::Value* value) {
  const ir::Node* dequantize = qdq::dequantize_of(value);
  return dequantize && dequantize->integer("output_dtype", 0) <= 1 ? qdq::activation_params(dequantize) : std::nullopt;
}

bool holds_floats(const ir::Value* value) {
  return value && (value->type.element == ElementType::float32 || params_behind(value));
}

const ir::Node* own_producer(const ir::Value* value) {
  return value && value->sole_consumer() ? value->producer() : nullptr;
}

/// The inputs that a product has room for before its chain's. Empty for a node that cannot take a chain.
std::optional<std::size_t> product_inputs(const ir::Node* node) {
  if (!node || !links_of(*node).empty()) return std::nullopt;
  const bool is_last = node->integer(kChannelsLast, 0) != 0;
  if ((node->is("Conv") && is_last) || is_any_of(*node, {"Gemm", "MatMul"})) return 3;
  if ((node->is("ScaledConv", kPrivate) && is_last) || node->is("MatMulIntegerToFloat", ir::kMicrosoft)) return 7;
  if (rounds_input(*node)) return 6;
  if (node->is("ScaledMatMul", kPrivate)) return std::max<std::size_t>(node->inputs().size(), scaled::kFirstFactor);
  return std::nullopt;
}

std::optional<Link> unary_link(const ir::Node& node) {
  if (const std::optional<Range> bounds = ir::clamp_bounds(node))
    return Link{LinkKind::clamp, bounds->min, bounds->max};
  if (node.is("HardSigmoid"))
    return Link{LinkKind::hard_sigmoid, node.attribute("alpha", 0.2F), node.attribute("beta", 0.5F)};
  if (node.is("HardSwish")) return Link{LinkKind::hard_swish, 1.0F / 6, 0.5F};
  if (node.is("LeakyRelu")) return Link{LinkKind::leaky_relu, node.attribute("alpha", 0.01F)};
  if (node.is("Sigmoid")) return Link{LinkKind::sigmoid};
  if (node.is("Silu", kPrivate)) return Link{LinkKind::silu};
  const auto approximation = node.is("Gelu") ? node.attribute<std::string>("approximate", "none") : "";
  if (approximation == "none" || approximation == "tanh")
    return Link{approximation == "tanh" ? LinkKind::gelu_tanh : LinkKind::gelu};
  return std::nullopt;
}

bool is_arithmetic(const ir::Node& node) { return is_any_of(node, {"Add", "Sub", "Mul", "Div"}); }

/// How much is gained by going on from where the value is computed.
int fusion_rank(const ir::Value* value) {
  const ir::Node* producer = own_producer(value);
  if (!producer) return value->constant() ? 0 : 1;
  if (product_inputs(producer)) return 2;
  return producer->is("Chain", kPrivate) || unary_link(*producer) || is_arithmetic(*producer) ? 3 : 1;
}

std::optional<NodeLink> link_of(const ir::Node& node) {
  if (!node.input(0) || !node.output()) return std::nullopt;
  if (const auto params = qdq::is_quantize(node) ? qdq::activation_params(&node) : std::nullopt) {
    const Link link{params->type == ElementType::int8 ? LinkKind::to_int8 : LinkKind::to_uint8, 1 / params->scale(),
                    static_cast<float>(params->zero_point())};
    const bool plain = node.integer("precision", 0) <= 1 && std::isnormal(link.a);
    return plain ? std::optional(NodeLink{node.input(0), link}) : std::nullopt;
  }
  if (!holds_floats(node.output()) && !holds_floats(node.input(0)) && !holds_floats(node.input(1))) return std::nullopt;
  if (const std::optional<Link> link = unary_link(node)) return NodeLink{node.input(0), *link};
  if (!is_arithmetic(node) || !node.input(1)) return std::nullopt;
  const std::size_t side = !node.is("Div") && fusion_rank(node.input(1)) > fusion_rank(node.input(0)) ? 1 : 0;
  const LinkKind kind = node.is("Add")   ? LinkKind::add
                        : node.is("Mul") ? LinkKind::multiply
                        : node.is("Div") ? LinkKind::divide
                        : side == 0      ? LinkKind::subtract
                                         : LinkKind::subtract_from;
  return NodeLink{node.input(side), {kind}, node.input(1 - side)};
}

/// An operand behind a DQ is read as its bytes.
void append(Links& chain, Link link, const ir::Value* operand) {
  if (const std::optional<QuantParams> params = params_behind(operand)) {
    link.a = params->scale();
    link.b = static_cast<float>(params->zero_point());
    operand = operand->producer()->input(0);
    ++chain.nodes;
  }
  chain.links.push_back(link);
  if (operand) chain.operands.push_back(operand);
}

/// A constant factor before the rounding takes in the reciprocal of the scale.
void merge_last_factors(Links& chain, ir::Patch& patch) {
  if (chain.links.size() < 3 || !rounds(chain.links.back())) return;
  const Link& before = chain.links.end()[-2];
  const Tensor* factors =
      before.kind == LinkKind::multiply && before.a == 0 ? chain.operands.back()->constant() : nullptr;
  if (!factors || factors->type() != ElementType::float32) return;
  Tensor merged = factors->clone();
  for (float& factor : merged.values<float>()) factor *= chain.links.back().a;
  if (!all_finite(merged)) return;
  chain.operands.back() = patch.constant(chain.operands.back()->name(), std::move(merged));
  chain.links.back().a = 1;
}

/// A Chain's links, or those of a node by itself.
std::optional<Links> own_links(const ir::Node& node) {
  if (node.is("Chain", kPrivate)) return Links{links_of(node), node.inputs(), 1};
  const std::optional<NodeLink> last = link_of(node);
  if (!last) return std::nullopt;
  Links chain{.nodes = 1};
  append(chain, {LinkKind::load}, last->source);
  append(chain, last->link, last->operand);
  return chain;
}

}  // namespace

ir::Outcome join_hard_swish(const ir::Node& mul) {
  if (!mul.is("Mul")) return ir::no_match;
  for (const std::size_t side : {0, 1}) {
    const ir::Node* gate = own_producer(mul.input(side));
    const std::optional<NodeLink> step = gate && gate->is("HardSigmoid") ? link_of(*gate) : std::nullopt;
    if (!step || step->source != mul.input(1 - side)) continue;
    Links chain;
    append(chain, {LinkKind::load}, step->source);
    append(chain, {LinkKind::hard_swish, step->link.a, step->link.b}, nullptr);
    ir::NodeSpec spec{.op = "Chain", .outputs = mul.outputs(), .domain = kPrivate, .name = mul.name()};
    attach_chain(spec, chain.links, chain.operands);
    return ir::replacement_node(std::move(spec));
  }
  return ir::no_match;
}

ir::Outcome join_chain(const ir::Node& node) {
  std::optional<Links> chain = own_links(node);
  if (!chain) return ir::no_match;
  const ir::Node* before = chain->links[0].a == 0 ? own_producer(chain->operands[0]) : nullptr;
  std::optional<Links> joined = before ? own_links(*before) : std::nullopt;
  if (joined && !rounds(joined->links.back()) && joined->links.size() + chain->links.size() <= kMostLinks) {
    joined->links.insert(joined->links.end(), chain->links.begin() + 1, chain->links.end());
    joined->operands.insert(joined->operands.end(), chain->operands.begin() + 1, chain->operands.end());
    chain = std::move(joined);
  } else if (chain->nodes == 1 || qdq::is_quantize(node)) {
    return ir::no_match;
  }
  ir::NodeSpec spec{.op = "Chain", .outputs = node.outputs(), .domain = kPrivate, .name = node.name()};
  if (qdq::is_quantize(node)) spec.name = before->name();
  ir::Patch patch;
  merge_last_factors(*chain, patch);
  attach_chain(spec, chain->links, chain->operands);
  patch.add(std::move(spec));
  return patch;
}

ir::Outcome chain_to_product(const ir::Node& node) {
  std::optional<Links> chain = own_links(node);
  const ir::Node* product = chain ? own_producer(chain->operands[0]) : nullptr;
  const std::optional<std::size_t> inputs = product_inputs(product);
  if (!chain || !inputs || (product->domain().empty() && !holds_floats(product->output()))) return ir::no_match;
  ir::NodeSpec spec = product->spec();
  // The product's own clamp, if any, takes the place of the load.
  chain->links[0] = {LinkKind::clamp, product->attribute(kClampMin, 0.0F), product->attribute(kClampMax, 0.0F)};
  const bool clamps = spec.attributes.erase(kClampMin) + spec.attributes.erase(kClampMax) > 0;
  chain->operands.erase(chain->operands.begin());
  spec.inputs.resize(*inputs);
  spec.outputs = node.outputs();
  attach_chain(spec, std::span(chain->links).subspan(clamps ? 0 : 1), chain->operands);
  return ir::replacement_node(std::move(spec));
}

}  // namespace qfuse::runtime
