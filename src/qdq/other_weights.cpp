#include "qdq/other_weights.h"

#include <algorithm>
#include <unordered_set>

#include "core/convert.h"
#include "ir/op_facts.h"
#include "ir/queries.h"
#include "qdq/embeddings.h"
#include "qdq/op_table.h"
#include "qdq/stored_once.h"

namespace qfuse::qdq {
namespace {

bool takes_weight_at(const ir::Use& use) {
  const auto [node, index] = use;
  if (ir::is_any_of(*node, {"LSTM", "GRU", "RNN"})) return index == 1 || index == 2;
  // Short rows are usually coordinates, or other numbers that must be exact.
  if (node->is("Gather")) return index == 0 && node->constant_input(0)->shape().back() >= kFewestPerScale;
  return node->is("Einsum") || (has_role(*node, Role::layer) && index == 1);
}

}  // namespace

std::vector<ir::Use> weights_of(const ir::Node& node) {
  std::vector<ir::Use> weights;
  for (std::size_t index = 0; index < node.inputs().size(); ++index) {
    const Tensor* tensor = ir::float_constant(node, index);
    if (!tensor || tensor->rank() < 2 || tensor->size() < kSmallestWeight || !takes_weight_at({&node, index})) continue;
    // Any other reader would keep the floats in the file too.
    const ir::Value& value = *node.input(index);
    if (!value.is_graph_output() && std::ranges::all_of(value.uses(), takes_weight_at) && all_finite(*tensor))
      weights.push_back({&node, index});
  }
  return weights;
}

std::vector<const ir::Node*> nodes_with_other_weights(const ir::Graph& graph) {
  constexpr std::size_t kNotablePart = 10;
  std::unordered_set<const ir::Value*> large_tables, small_tables;
  for (const Table& table : find_tables(graph)) large_tables.insert(table.value);
  std::vector<const ir::Node*> nodes = ir::nodes_where(graph, [&](const ir::Node& node) {
    return !has_role(node, Role::layer) && !large_tables.contains(node.input(0)) && !weights_of(node).empty();
  });

  std::size_t gathered = 0, all = 0;
  for (const ir::Node* node : nodes) {
    if (node->is("Gather") && small_tables.insert(node->input(0)).second)
      gathered += node->constant_input(0)->byte_size();
  }
  for (const ir::Value* constant : constants_in(graph)) all += constant->constant()->byte_size();
  if (gathered * kNotablePart < all) std::erase_if(nodes, [](const ir::Node* node) { return node->is("Gather"); });
  return nodes;
}

}  // namespace qfuse::qdq
