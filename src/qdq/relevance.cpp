#include "qdq/relevance.h"

#include "ir/extract.h"
#include "qdq/op_table.h"

namespace qfuse::qdq {
namespace {

constexpr float kSigmoidReach = 12, kTanhReach = 6;

Range relevant_to_function(const ir::Node& node) {
  if (const std::optional<Range> bounds = ir::clamp_bounds(node)) return *bounds;
  if (node.is("Sigmoid")) return {-kSigmoidReach, kSigmoidReach};
  if (node.is("Tanh")) return {-kTanhReach, kTanhReach};
  if (node.is("HardSwish")) return {-3, kAllReals.max};
  if (node.is("Gelu")) return {-5, kAllReals.max};
  const float alpha = node.is("HardSigmoid") ? node.attribute("alpha", 0.2F) : 0;
  if (alpha <= 0) return kAllReals;
  const float beta = node.attribute("beta", 0.5F);
  return {-beta / alpha, (1 - beta) / alpha};
}

Range relevant_to(const ir::Use& use) {
  const ir::Node& reader = *use.node;
  if (!reader.is("Mul")) return use.index == 0 ? relevant_to_function(reader) : kAllReals;
  if (const Tensor* factors = ir::float_constant(reader, 1 - use.index); factors && factors->size() > 0) {
    // As equalization leaves it before a gate. Only one such Mul is followed, which bounds the recursion.
    const float least = std::ranges::min(factors->values<float>());
    const auto by_mul = [](const ir::Use& next) {
      return next.node->is("Mul") && (next.node->constant_input(0) || next.node->constant_input(1));
    };
    const Range after =
        std::ranges::any_of(reader.output()->uses(), by_mul) ? kAllReals : relevant_range(*reader.output());
    return least > 0 ? Range{std::min(after.min, 0.0F) / least, std::max(after.max, 0.0F) / least} : kAllReals;
  }
  // In x * gate(x), nothing is left of x where the gate is shut.
  const ir::Node* gate = reader.input(1 - use.index)->producer();
  if (!gate || !(gate->is("Sigmoid") || gate->is("HardSigmoid"))) return kAllReals;
  const ir::Value* value = reader.input(use.index);
  if (gate->input(0) == value) return {relevant_to_function(*gate).min, kAllReals.max};
  const ir::Node* scaling = gate->input(0)->produced_by("Mul");
  const bool gated =
      scaling && scaling->input(0) == value && scaling->constant_input(1) && gate->input(0)->sole_consumer();
  return gated ? Range{relevant_to({scaling, 0}).min, kAllReals.max} : kAllReals;
}

/// Follows the value while a single node moves it.
const ir::Value* after_movement(const ir::Value* value) {
  while (const ir::Node* reader = value->sole_consumer()) {
    const OpSpec* row = find_spec(*reader);
    if (!reader->is("Concat") && (!row || row->role != Role::movement || reader->input(0) != value)) break;
    value = reader->output();
  }
  return value;
}

}  // namespace

Range relevant_range(const ir::Value& value) {
  if (value.is_graph_output() || value.uses().empty()) return kAllReals;
  Range range{kAllReals.max, kAllReals.min};
  for (const ir::Use& use : value.uses()) {
    const Range needed = relevant_to(use);
    range = {std::min(range.min, needed.min), std::max(range.max, needed.max)};
  }
  return range;
}

std::optional<std::pair<const ir::Value*, Range>> addend_of(const ir::Value& value) {
  const ir::Node* add = value.sole_consumer();
  if (!add || !add->is("Add")) return std::nullopt;
  return std::pair(add->input(add->input(0) == &value ? 1 : 0), relevant_range(*add->output()));
}

std::unordered_set<const ir::Value*> values_near_outputs(const ir::Graph& graph) {
  std::unordered_set<const ir::Value*> near;
  for (ir::Values pending = graph.outputs(); !pending.empty();) {
    const ir::Value* value = pending.back();
    pending.pop_back();
    if (!near.insert(value).second || !value->producer()) continue;
    const ir::Node& producer = *value->producer();
    const OpSpec* row = find_spec(producer);
    if ((row && row->role == Role::layer) || producer.is("Shape")) continue;
    if (producer.subgraphs().empty()) std::ranges::copy(ir::variable_inputs(producer), std::back_inserter(pending));
    for (const auto& [name, subgraph] : producer.subgraphs())
      std::ranges::copy(subgraph->outputs(), std::back_inserter(pending));
  }
  return near;
}

bool is_score_logit(const ir::Value& value) {
  const ir::Node* reader = after_movement(&value)->sole_consumer();
  return reader && reader->is("Sigmoid") && after_movement(reader->output())->is_graph_output();
}

}  // namespace qfuse::qdq
