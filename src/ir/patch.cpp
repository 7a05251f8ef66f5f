#include "ir/patch.h"

#include <algorithm>

namespace qfuse::ir {
namespace {

void replace_value(Model& model, const Value& old, const Value& replacement) {
  if (replacing_needs_identity(old, replacement)) {
    model.redirect_uses(old, replacement);
    model.insert_before(*old.producer(), {.op = "Identity", .inputs = {&replacement}, .outputs = {&old}});
  } else if (old.is_graph_output()) {
    const Node& producer = *replacement.producer();
    const auto index = std::ranges::find(producer.outputs(), &replacement) - producer.outputs().begin();
    model.set_output(producer, index, &old);
    model.redirect_uses(replacement, old);
  } else {
    model.redirect_uses(old, replacement);
  }
}

}  // namespace

bool replacing_needs_identity(const Value& old, const Value& replacement) {
  return old.is_graph_output() && (replacement.is_graph_output() || !replacement.producer() ||
                                   &replacement.producer()->graph() != &old.producer()->graph());
}

const Value* Patch::value(std::string name, ValueType type) {
  return &values_.emplace_back(std::move(name), std::move(type));
}

const Value* Patch::constant(std::string name, Tensor tensor) {
  return &values_.emplace_back(std::move(name), std::move(tensor));
}

void Patch::add(NodeSpec node) { nodes_.push_back(std::move(node)); }

const Value* Patch::compute(std::string output_name, NodeSpec node, ValueType type) {
  node.outputs = {value(std::move(output_name), std::move(type))};
  return nodes_.emplace_back(std::move(node)).outputs[0];
}

void Patch::set_input(const Node& node, std::size_t index, const Value* value) {
  inputs_.emplace_back(Use{&node, index}, value);
}

void Patch::replace(const Value& old, const Value& replacement) { replacements_.emplace_back(&old, &replacement); }

void Patch::make_constant(const Value& value, Tensor tensor) { constants_.emplace_back(&value, std::move(tensor)); }

const Node* Patch::apply(Model& model, const Node& matched) && {
  model.adopt_values(std::move(values_));
  const Node* first = nullptr;
  for (NodeSpec& spec : nodes_) {
    const Node& node = model.insert_before(matched, std::move(spec));
    if (!first) first = &node;
  }
  for (const auto& [use, input] : inputs_) model.set_input(*use.node, use.index, input);
  for (const auto& [old, replacement] : replacements_) replace_value(model, *old, *replacement);
  for (auto& [target, tensor] : constants_) model.make_constant(*target, std::move(tensor));
  model.remove_unused();
  return first ? first : &matched;
}

Patch replacement_node(NodeSpec node) {
  Patch patch;
  patch.add(std::move(node));
  return patch;
}

Patch bypass(const Node& node) {
  Patch patch;
  patch.replace(*node.output(), *node.input(0));
  return patch;
}

}  // namespace qfuse::ir
