#include "ir/copy.h"

#include <algorithm>
#include <unordered_set>

namespace qfuse::ir {

const Value* Copier::copy_of(const Value& value) {
  const Value*& copy = copies_[&value];
  if (copy) return copy;
  const std::string name = prefix_ + value.name();
  copy = value.constant() ? target_.add_constant(name, *value.constant()) : target_.add_value(name, value.type);
  target_.edit(*copy).declaration = value.declaration;
  return copy;
}

Values Copier::copies(Values values) {
  for (const Value*& value : values) value = value ? copy_of(*value) : nullptr;
  return values;
}

void Copier::copy_nodes(const Graph& from, FunctionRef<const Node&(NodeSpec)> insert) {
  for (const Node& node : from.nodes()) {
    if (node.removed()) continue;
    NodeSpec spec = node.spec();
    spec.inputs = copies(node.inputs());
    spec.outputs = copies(node.outputs());
    const Node& copy = insert(std::move(spec));
    for (const auto& [name, subgraph] : node.subgraphs()) copy_graph(*subgraph, target_.add_subgraph(copy, name));
  }
}

void Copier::copy_graph(const Graph& from, const Graph& to) {
  target_.edit(to).extras = from.extras;
  target_.set_graph_inputs(to, copies(from.inputs()));
  copy_nodes(from, [&](NodeSpec spec) -> const Node& { return target_.append_node(to, std::move(spec)); });
  target_.set_graph_outputs(to, copies(from.outputs()));
}

void inline_graph(const Graph& body, Model& model, const Node& call, const Values& inputs, const Values& outputs) {
  ensure(inputs.size() == body.inputs().size() && outputs.size() == body.outputs().size(), "the body fits its call");
  std::unordered_map<const Value*, const Value*> stand_ins;
  for (std::size_t i = 0; i < inputs.size(); ++i) stand_ins[body.inputs()[i]] = inputs[i];
  for (const Value* outer : captured_values(body)) stand_ins[outer] = outer;
  for_each_node(body, [&](const Node& node) {
    for (const Value* input : node.inputs()) {
      if (input && input->constant() && !input->is_graph_output() && model.find_value(input->name()) == input)
        stand_ins[input] = input;
    }
  });
  Copier copier(model, std::move(stand_ins), call.display_name() + "/");
  copier.copy_nodes(body, [&](NodeSpec spec) -> const Node& { return model.insert_before(call, std::move(spec)); });
  const Values results = copier.copies(body.outputs());
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    model.insert_before(call, {.op = "Identity", .inputs = {results[i]}, .outputs = {outputs[i]}});
  }
}

Values captured_values(const Graph& subgraph) {
  std::unordered_set<const Value*> known(subgraph.inputs().begin(), subgraph.inputs().end());
  Values captured;
  for_each_node(subgraph, [&](const Node& node) {
    for (const Value* input : node.inputs()) {
      if (input && !input->constant() && known.insert(input).second) captured.push_back(input);
    }
    known.insert(node.outputs().begin(), node.outputs().end());
    for (const auto& [name, inner] : node.subgraphs()) known.insert(inner->inputs().begin(), inner->inputs().end());
  });
  return captured;
}

Values inputs_and_captures(const Node& node) {
  Values values = node.inputs();
  for (const auto& [name, subgraph] : node.subgraphs())
    std::ranges::copy(captured_values(*subgraph), std::back_inserter(values));
  return values;
}

}  // namespace qfuse::ir
