#include "ir/extract.h"

#include "ir/copy.h"

namespace qfuse::ir {
namespace {

class Extractor {
 public:
  Extractor(const Model& source, const Values& inputs) {
    model_.opsets = source.opsets;
    model_.extras = source.extras;
    model_.set_graph_inputs(model_.graph(), copier_.copies(inputs));
  }

  void add(const Node& node) {
    const Node& copy = add(node.spec());
    for (const auto& [name, subgraph] : node.subgraphs()) {
      std::unordered_map<const Value*, const Value*> stand_ins;
      for (const Value* captured : captured_values(*subgraph)) stand_ins[captured] = copier_.copy_of(*captured);
      Copier(model_, std::move(stand_ins)).copy_graph(*subgraph, model_.add_subgraph(copy, name));
    }
  }

  const Node& add(NodeSpec spec) {
    spec.inputs = copier_.copies(spec.inputs);
    spec.outputs = copier_.copies(spec.outputs);
    return model_.append_node(model_.graph(), std::move(spec));
  }

  Model finish(const Values& outputs) && {
    model_.set_graph_outputs(model_.graph(), copier_.copies(outputs));
    return std::move(model_);
  }

 private:
  Model model_;
  Copier copier_{model_};
};

const Graph* taken_branch(const Node& node, const std::set<std::string>& unreached) {
  if (!node.is("If") || node.subgraphs().size() != 2) return nullptr;
  const Graph *first = node.subgraphs()[0].second.get(), *second = node.subgraphs()[1].second.get();
  const auto is_taken = [&](const Graph* branch) { return !unreached.contains(branch->outputs().at(0)->name()); };
  if (is_taken(first) == is_taken(second)) return nullptr;
  return is_taken(first) ? first : second;
}

void add_taken_nodes(Extractor& extractor, const Graph& graph, const std::set<std::string>& unreached) {
  for (const Node& node : graph.nodes()) {
    if (node.removed()) continue;
    const Graph* branch = taken_branch(node, unreached);
    if (!branch) {
      extractor.add(node);
      continue;
    }
    add_taken_nodes(extractor, *branch, unreached);
    for (std::size_t i = 0; i < node.outputs().size(); ++i) {
      if (node.output(i))
        extractor.add({.op = "Identity", .inputs = {branch->outputs().at(i)}, .outputs = {node.output(i)}});
    }
  }
}

}  // namespace

Model extract(const Model& source, std::span<const Node* const> nodes, const Values& inputs, const Values& outputs) {
  Extractor extractor(source, inputs);
  for (const Node* node : nodes) extractor.add(*node);
  return std::move(extractor).finish(outputs);
}

Model inline_taken_branches(const Model& source, const std::set<std::string>& unreached) {
  Extractor extractor(source, source.graph().inputs());
  add_taken_nodes(extractor, source.graph(), unreached);
  return std::move(extractor).finish(source.graph().outputs());
}

Values variable_inputs(const Node& node) {
  Values inputs = inputs_and_captures(node);
  std::erase_if(inputs, [](const Value* input) { return !input || input->constant(); });
  return inputs;
}

}  // namespace qfuse::ir
