#include "qdq/fragile.h"

#include "core/convert.h"
#include "core/element_type.h"
#include "ir/extract.h"
#include "ir/op_traits.h"
#include "ir/queries.h"
#include "qdq/op_table.h"
#include "qdq/stored_once.h"

namespace qfuse::qdq {
namespace {

using NodeSet = std::unordered_set<const ir::Node*>;

/// Adds the nodes that `start` is computed by, as far back as `passes` lets the search go through them.
void add_sources(const ir::Value* start, NodeSet& found, FunctionRef<bool(const ir::Node&)> passes) {
  for (ir::Values pending{start}; !pending.empty();) {
    const ir::Node* node = pending.back()->producer();
    pending.pop_back();
    if (node && found.insert(node).second && passes(*node))
      std::ranges::copy(ir::variable_inputs(*node), std::back_inserter(pending));
  }
}

bool only_moves_values(const ir::Node& node) {
  return has_trait(node, ir::kKeepsAxes | ir::kReshapes | ir::kTransposes | ir::kSelects | ir::kMerges | ir::kPads) &&
         is_floating(node.output() ? node.output()->type.element : ElementType::undefined);
}

bool has_constant_operand(const ir::Node& node) { return node.constant_input(0) || node.constant_input(1); }

/// Whether small values stay small through the node: it is linear, or takes a magnitude.
bool keeps_small_values(const ir::Node& node) {
  if (node.is("Add")) {  // as in log(1 + x), which is harmless
    const Tensor* floor = ir::float_constant(node, node.constant_input(0) ? 0 : 1);
    return !floor || floor->size() != 1 || to_scalar<float>(*floor) < 1;
  }
  if (node.is("Mul")) return has_constant_operand(node) || node.input(0) == node.input(1);
  if (has_role(node, Role::layer) || ir::is_any_of(node, {"Einsum", "Div", "Pow", "Max"}))
    return has_constant_operand(node);
  if (node.is("Clip")) return ir::clamp_bounds(node).value_or(Range{}).min > 0;
  return only_moves_values(node) || ir::is_any_of(node, {"Abs", "Neg", "Sqrt", "Sub", "Sum", "ReduceL2", "ReduceMean",
                                                         "ReduceSum", "ReduceSumSquare"});
}

/// Whether the node turns a layer's result into scores, or moves those.
bool shapes_scores(const ir::Node& node) {
  return only_moves_values(node) || ir::is_any_of(node, {"Softmax", "LogSoftmax", "Sigmoid", "ReduceMax"}) ||
         (ir::is_any_of(node, {"Add", "Mul", "Div"}) && has_constant_operand(node));
}

/// Whether floats are computed from the indexes, and they are not just returned.
bool steers_floats(const ir::Value* indexes) {
  std::unordered_set<const ir::Value*> seen;
  for (ir::Values pending{indexes}; !pending.empty();) {
    const ir::Value* value = pending.back();
    pending.pop_back();
    if (!value || !seen.insert(value).second) continue;
    if (is_floating(value->type.element) && !value->is_graph_output()) return true;
    for (const ir::Use& use : value->uses()) std::ranges::copy(use.node->outputs(), std::back_inserter(pending));
  }
  return false;
}

}  // namespace

std::vector<FloatNode> fragile_nodes(const ir::Graph& graph, std::span<const ir::Node* const> with_weights) {
  constexpr double kMostForChoices = 0.05;  // of all weights: a language model's head would cost too much
  NodeSet before_logs, before_choices;
  ir::for_each_node(graph, [&](const ir::Node& node) {
    if (node.is("Log"))
      add_sources(node.input(0), before_logs, [](const ir::Node& source) { return keeps_small_values(source); });
    if (ir::is_any_of(node, {"TopK", "ArgMax", "ArgMin"}) && steers_floats(node.output(node.is("TopK") ? 1 : 0)))
      add_sources(node.input(0), before_choices, [](const ir::Node& source) { return shapes_scores(source); });
  });
  double weights = 0, choosing = 0;
  for (const ir::Value* constant : constants_in(graph)) {
    const auto size = static_cast<double>(constant->constant()->size());
    weights += size;
    if (std::ranges::any_of(constant->uses(), [&](const ir::Use& use) { return before_choices.contains(use.node); }))
      choosing += size;
  }
  std::vector<FloatNode> fragile;
  for (const ir::Node* node : with_weights) {
    if (before_logs.contains(node)) {
      fragile.push_back({node, "a Log magnifies the error of its small values"});
    } else if (before_choices.contains(node) && choosing <= kMostForChoices * weights) {
      fragile.push_back({node, "its scores choose what is computed next"});
    }
  }
  return fragile;
}

}  // namespace qfuse::qdq
