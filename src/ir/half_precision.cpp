#include "ir/half_precision.h"

#include "core/convert.h"
#include "core/element_type.h"
#include "core/memory.h"
#include "ir/queries.h"

namespace qfuse::ir {
namespace {

NodeSpec cast(const Value* from, const Value* to) {
  return {.op = "Cast",
          .inputs = {from},
          .outputs = {to},
          .attributes = {{"to", static_cast<std::int64_t>(to->type.element)}}};
}

void widen_attributes(Model& model, const Node& node) {
  Attributes attributes = node.spec().attributes;
  for (auto& [name, value] : attributes) {
    auto* tensor = std::get_if<Tensor>(&value);
    if (tensor && is_half(tensor->type())) *tensor = converted(*tensor, ElementType::float32);
    auto* type =
        name == "to" || name == "dtype" || name == "output_dtype" ? std::get_if<std::int64_t>(&value) : nullptr;
    if (type && is_half(static_cast<ElementType>(*type))) *type = static_cast<std::int64_t>(ElementType::float32);
  }
  model.set_attributes(node, std::move(attributes));
}

}  // namespace

std::optional<ElementType> stored_half_type(const Model& model) {
  for (const Node* node : all_nodes(model.graph())) {
    for (const Value* input : node->inputs()) {
      if (input && is_half(input->type.element) && (input->constant() || input->produced_by("Constant")))
        return input->type.element;
    }
  }
  return std::nullopt;
}

std::set<std::string> float32_results(const Model& model) {
  std::set<std::string> names;
  for (const Node* node : all_nodes(model.graph())) {
    for (const Value* output : node->outputs()) {
      if (output && output->type.element == ElementType::float32) names.insert(output->name());
    }
  }
  return names;
}

void widen_to_float32(Model& model) {
  const Graph& graph = model.graph();
  const std::vector<const Node*> nodes = all_nodes(model.graph());
  Values ports = graph.inputs();
  for (const Value* output : graph.outputs()) {
    if (!is_half(output->type.element) || std::ranges::count(ports, output) > 0) continue;
    ports.push_back(output);
    if (!output->producer()) continue;
    const Node& producer = *output->producer();
    const Value* wide = model.add_value(output->name() + "_float32", output->type);
    model.set_output(producer, std::ranges::find(producer.outputs(), output) - producer.outputs().begin(), wide);
    model.redirect_uses(*output, *wide);
    model.insert_after(producer, cast(wide, output));
  }
  for (const Value* port : ports) {
    if (!is_half(port->type.element) || port->uses().empty()) continue;
    const Value* wide = model.add_value(port->name() + "_float32", {ElementType::float32, port->type.shape});
    model.redirect_uses(*port, *wide);
    model.insert_after_definition(*port, cast(port, wide));
  }

  const auto widen = [&](const Values& values) {
    for (const Value* value : values) {
      if (!value || !is_half(value->type.element)) continue;
      if (const Tensor* narrow = value->constant())
        model.make_constant(*value, stored_like(*narrow, converted(*narrow, ElementType::float32)));
      model.edit(*value).type.element = ElementType::float32;
    }
  };
  for (const Node* node : nodes) {
    widen_attributes(model, *node);
    widen(node->inputs());
    widen(node->outputs());
    for (const auto& [name, subgraph] : node->subgraphs()) {
      widen(subgraph->inputs());
      widen(subgraph->outputs());
    }
  }
}

void store_behind_cast(Model& model, const Value& constant, Tensor narrow) {
  const Value *stored = model.add_constant(constant.name(), std::move(narrow)),
              *restored = model.add_value(constant.name(), constant.type);
  model.redirect_uses(constant, *restored);
  model.insert_after_definition(*stored, cast(stored, restored));
}

void narrow_constants(Model& model, ElementType type) {
  constexpr std::size_t kSmallest = 1024;
  for (const Node* node : all_nodes(model.graph())) {
    // Runtimes fuse a quantizer only while its operands are plain constants.
    if (node->op().ends_with("izeLinear") || node->op().starts_with("Q") || !node->domain().empty()) continue;
    for (const Value* value : Values(node->inputs())) {
      const Tensor* wide = value ? value->constant() : nullptr;
      if (!wide || wide->type() != ElementType::float32 || wide->size() < kSmallest) continue;
      Tensor narrow = converted(*wide, type);
      if (!std::ranges::equal(to_vector<float>(narrow), wide->values<float>())) continue;
      store_behind_cast(model, *value, std::move(narrow));
    }
  }
  model.prune();
}

}  // namespace qfuse::ir
