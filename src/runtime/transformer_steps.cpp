#include "runtime/transformer_steps.h"

#include "core/convert.h"
#include "core/shape.h"
#include "ir/patterns.h"
#include "ir/queries.h"
#include "runtime/ops/packed_weights.h"

namespace qfuse::runtime {
namespace {

bool is_read_outside(const ir::AttentionMatch& match, const ir::Node& last) {
  const auto is_inside = [&](const ir::Use& use) {
    return use.node == &last ? use.index == 0 : std::ranges::count(match.inner, use.node->output()) > 0;
  };
  return std::ranges::any_of(match.inner, [&](const ir::Value* value) {
    return value->is_graph_output() || !std::ranges::all_of(value->uses(), is_inside);
  });
}

/// Through what moves, scales, rotates or normalizes a layer's result on its way into heads.
bool comes_from_bytes(const ir::Value* value) {
  constexpr int kLongestWay = 8;
  const ir::Node* node = value->producer();
  for (int step = 0; node && step < kLongestWay; ++step, node = node->input(0) ? node->input(0)->producer() : nullptr) {
    if (rounds_input(*node) || is_any_of(*node, {"JoinedMatMulNBits", "ScaledMatMul"}, kPrivate) ||
        is_any_of(*node, {"MatMulIntegerToFloat", "DynamicQuantizeMatMul", "QGemm"}, ir::kMicrosoft))
      return true;
    const bool passes =
        is_any_of(*node, {"Reshape", "Transpose", "Split", "Slice", "Gather", "Squeeze", "Mul", "Div", "Add"}) ||
        node->op().ends_with("Normalization") || node->op().starts_with("Rota");
    if (!passes) break;
  }
  return false;
}

}  // namespace

Shape absorbable_order(const ir::Node* transpose, bool keeps_last_axis) {
  const Shape order = transpose && transpose->is("Transpose") ? transpose->attribute("perm", Shape{}) : Shape{};
  if (order.empty() || !std::ranges::is_permutation(order, all_axes(order.size()))) return {};
  return keeps_last_axis && order.back() + 1 != std::ssize(order) ? Shape{} : order;
}

ir::Outcome fuse_decomposed_norm(const ir::Node& last) {
  const auto match = last.op().ends_with("Normalization") ? std::nullopt : ir::match_normalization(last);
  if (!match) return ir::no_match;
  const ir::Node* next = last.output()->sole_consumer();
  const auto longer = next && (next->is("Mul") || next->is("Add")) ? ir::match_normalization(*next) : std::nullopt;
  if (longer && longer->input == match->input) return ir::no_match;
  ir::Patch patch;
  const ir::Value* scale = match->scale ? match->scale : patch.constant("one", scalar_tensor(1.0F));
  patch.add({.op = match->centres ? "LayerNormalization" : "RMSNormalization",
             .inputs = {match->input, scale, match->bias},
             .outputs = last.outputs(),
             .attributes = {{"axis", match->axis}, {"epsilon", match->epsilon}},
             .name = last.name()});
  return patch;
}

ir::Outcome fuse_decomposed_activation(const ir::Node& last) {
  const auto match = last.is("Gelu") ? std::nullopt : ir::match_activation(last);
  if (!match) return ir::no_match;
  ir::NodeSpec spec{.op = "Gelu", .inputs = {match->input}, .outputs = last.outputs(), .name = last.name()};
  if (match->function == ir::Activation::gelu_tanh) spec.attributes["approximate"] = std::string("tanh");
  if (match->function == ir::Activation::silu) {
    spec.op = "Silu";
    spec.domain = kPrivate;
  }
  return ir::replacement_node(std::move(spec));
}

ir::Outcome fuse_attention(const ir::Node& last) {
  const auto match = ir::match_attention(last);
  if (!match) return ir::no_match;
  if (match->selection) return ir::Declined{"its mask selects scores"};
  if (is_read_outside(*match, last)) return ir::Declined{"its scores or weights are needed too"};
  ir::NodeSpec spec{.op = "Attention",
                    .inputs = {match->query, match->key, match->value, match->mask},
                    .outputs = last.outputs(),
                    .attributes = {{"scale", match->scale}, {"nan_as_zero", std::int64_t{match->nan_as_zero}}},
                    .domain = kPrivate,
                    .name = match->softmax->name()};
  for (const std::size_t index : {0, 1, 2}) {
    const ir::Node* producer = spec.inputs[index]->producer();
    const Shape order = absorbable_order(producer, /*keeps_last_axis=*/index == 0);
    if (spec.inputs[index]->rank().value_or(order.size()) < 2) return ir::Declined{"an operand may be a vector"};
    if (order.empty()) continue;
    spec.inputs[index] = producer->input(0);
    spec.attributes[kAttentionOrders[index]] = order;
  }
  const ir::Node* reader = last.output()->sole_consumer();
  if (const Shape order = absorbable_order(reader, /*keeps_last_axis=*/true); !order.empty()) {
    spec.outputs = reader->outputs();
    spec.attributes[kAttentionOrders[3]] = order;
  }
  return ir::replacement_node(std::move(spec));
}

ir::Outcome allow_short_products(const ir::Node& attention) {
  if (!attention.is("Attention", kPrivate) && !attention.is("GroupQueryAttention", ir::kMicrosoft)) return ir::no_match;
  for (const std::size_t index : {0, 1, 2}) {
    if (attention.input(index) && !comes_from_bytes(attention.input(index))) return ir::no_match;
  }
  ir::NodeSpec spec = attention.spec();
  if (!spec.attributes.emplace(kAllowsShorts, std::int64_t{1}).second) return ir::no_match;
  return ir::replacement_node(std::move(spec));
}

}  // namespace qfuse::runtime
