#include "metrics/decisions.h"

#include <ranges>
#include <unordered_set>

#include "core/element_type.h"
#include "ir/extract.h"
#include "ir/queries.h"
#include "qdq/op_table.h"
#include "qdq/quantizer_nodes.h"

namespace qfuse::metrics {
namespace {

using ValueSet = std::unordered_set<const ir::Value*>;

/// For each op, the first of the inputs whose elements set the length of its result.
constexpr std::pair<std::string_view, std::size_t> kLengthInputs[] = {
    {"Compress", 1}, {"ConstantOfShape", 0}, {"Expand", 1},  {"NonMaxSuppression", 0},
    {"NonZero", 0},  {"Range", 0},           {"Reshape", 1}, {"Resize", 1},
    {"Slice", 1},    {"Split", 1},           {"Tile", 1},    {"TopK", 1},
    {"Unique", 0}};

bool any_in(const ir::Values& values, const ValueSet& set, std::size_t first = 0) {
  return std::ranges::any_of(values | std::views::drop(first),
                             [&](const ir::Value* value) { return set.contains(value); });
}

bool has_weights(const ir::Node& node) {
  return qdq::has_role(node, qdq::Role::layer) || ir::is_any_of(node, {"LSTM", "GRU", "RNN"});
}

bool is_discrete(const ir::Node& node, const ir::Value& output) {
  if (ir::is_any_of(node, {"Ceil", "Floor", "Round"})) return true;
  const ElementType type = output.type.element;
  return bits_of(type) != 0 && !is_floating(type) && !qdq::is_quantize(node) && !node.is("DynamicQuantizeLinear");
}

/// How the error of the layers spreads through a graph.
class Spread {
 public:
  explicit Spread(const ir::Graph& graph) {
    for (const ir::Node& node : graph.nodes()) {
      if (!node.removed()) pass(node, ir::variable_inputs(node));
    }
  }

  ValueSet inexact;    // off by a little
  ValueSet affected;   // those, and what follows from a decision
  ValueSet decisions;  // where the one kind turns into the other
  ValueSet shifting;   // in length, or in which rows they hold

 private:
  bool shifts(const ir::Node& node, const ir::Values& inputs) const {
    // A scatter puts rows back in their places.
    if (node.op().starts_with("Scatter")) return shifting.contains(node.input(0));
    const auto* lengths = std::ranges::find(kLengthInputs, node.op(), [](const auto& row) { return row.first; });
    bool selects = lengths != std::end(kLengthInputs) && any_in(node.inputs(), affected, lengths->second);
    for (const auto& [name, subgraph] : node.subgraphs()) {
      ir::for_each_node(*subgraph, [&](const ir::Node& inner) {
        selects |= inner.is("NonMaxSuppression") && any_in(inputs, affected);
      });
    }
    return selects || any_in(inputs, shifting);
  }

  void pass(const ir::Node& node, const ir::Values& inputs) {
    if (ir::is_any_of(node, {"Shape", "Size"})) {
      if (any_in(inputs, shifting)) affected.insert(node.output());
      return;
    }
    if (!has_weights(node) && !any_in(inputs, affected)) return;
    const bool is_inexact = has_weights(node) || any_in(inputs, inexact), is_shifting = shifts(node, inputs);
    const bool reads_floats = std::ranges::any_of(
        inputs, [&](const ir::Value* input) { return inexact.contains(input) && is_floating(input->type.element); });
    for (const ir::Value* output : node.outputs()) {
      if (!output) continue;
      affected.insert(output);
      if (is_inexact) (reads_floats && is_discrete(node, *output) ? decisions : inexact).insert(output);
      if (is_shifting || (node.is("TopK") && output == node.output(1))) shifting.insert(output);
    }
  }
};

}  // namespace

std::vector<Decision> decisions_of(const ir::Graph& graph) {
  const Spread spread(graph);
  std::vector<Decision> found;
  ValueSet seen;
  for (const ir::Value* output : graph.outputs()) {
    if (!is_floating(output->type.element) || !spread.shifting.contains(output)) continue;
    for (ir::Values pending{output}; !pending.empty();) {
      const ir::Value* value = pending.back();
      pending.pop_back();
      if (!spread.affected.contains(value) || !seen.insert(value).second) continue;
      const bool decides = spread.decisions.contains(value);
      if (decides) found.push_back({value->name(), output->name()});
      for (const ir::Value* input : ir::variable_inputs(*value->producer())) {
        if (decides && spread.inexact.contains(input) && input->type.element == ElementType::float32)
          found.back().causes.push_back(input->name());
        // Earlier choices stay the model's own, unless lengths have to agree with them.
        if (!decides || spread.shifting.contains(input)) pending.push_back(input);
      }
    }
  }
  return found;
}

void impose(std::span<const Decision> decisions, ir::Model& model) {
  ir::Values inputs = model.graph().inputs(), outputs = model.graph().outputs();
  for (const Decision& decision : decisions) {
    const ir::Value* own = model.find_value(decision.value);
    ensure(own != nullptr, "a decision keeps its name");
    inputs.push_back(model.add_value(decision.value + "_imposed", own->type));
    model.redirect_uses(*own, *inputs.back());
    if (!own->is_graph_output()) outputs.push_back(own);
  }
  model.set_graph_inputs(model.graph(), std::move(inputs));
  model.set_graph_outputs(model.graph(), std::move(outputs));
}

}  // namespace qfuse::metrics
