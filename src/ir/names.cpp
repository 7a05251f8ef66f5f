#include "ir/names.h"

#include <unordered_set>

namespace qfuse::ir {

void name_nodes(Model& model, FunctionRef<bool(const Node&)> chosen) {
  std::vector<const Node*> nodes;
  std::unordered_set<std::string> present;
  for_each_node(model.graph(), [&](const Node& node) {
    nodes.push_back(&node);
    present.insert(node.display_name());
  });
  // A name that the file gave has the first right to itself.
  std::ranges::stable_partition(nodes, [](const Node* node) { return !node->name().empty(); });
  std::unordered_map<std::string, std::size_t> repeats;
  for (const Node* node : nodes) {
    NodeSpec spec = node->spec();
    spec.name = node->display_name();
    const auto [entry, is_first] = repeats.try_emplace(spec.name, 0);
    if (!node->subgraphs().empty() || node->outputs().empty()) continue;
    if (is_first && (!node->name().empty() || !chosen(*node))) continue;
    while (!is_first && !present.insert(spec.name).second) spec.name = text("{}_{}", entry->first, ++entry->second);
    model.insert_before(*node, std::move(spec));
  }
  model.compact();
}

std::unordered_map<std::string, const Node*> nodes_by_name(const Graph& graph) {
  std::unordered_map<std::string, const Node*> nodes;
  for_each_node(graph, [&](const Node& node) { nodes.try_emplace(node.display_name(), &node); });
  return nodes;
}

}  // namespace qfuse::ir
