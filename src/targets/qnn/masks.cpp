#include "targets/qnn/masks.h"

#include "ir/op_facts.h"
#include "ir/op_traits.h"
#include "ir/queries.h"
#include "qdq/data_flow.h"
#include "qdq/op_table.h"

namespace qfuse::targets::qnn {
namespace {

/// Far under any score, and yet 16 bits resolve the scores beside it to 0.02.
constexpr float kSoftMask = -1000;

bool is_mask(const Tensor* tensor) {
  return tensor && tensor->type() == ElementType::float32 &&
         std::ranges::any_of(tensor->values<float>(), [](float value) { return value <= -qdq::kSmallestMask; });
}

const Tensor* fill_value(const ir::Node& node) {
  return node.is("ConstantOfShape") ? ir::find_attribute<Tensor>(node.spec().attributes, "value") : nullptr;
}

/// Whether a very low operand gives a very low result.
bool passes_mask(const ir::Node& node) {
  const bool passes = is_any_of(node, {"Add", "Div", "Mul"}) ||
                      has_trait(node, ir::kCopies | ir::kCasts | ir::kMerges) || has_role(node, qdq::Role::movement);
  return passes && node.output() && qdq::is_float32(*node.output());
}

bool ends_in_softmaxes(const ir::Node& first) {
  std::unordered_set<const ir::Node*> seen{&first};
  for (std::vector<const ir::Node*> pending{&first}; !pending.empty();) {
    const ir::Node& node = *pending.back();
    pending.pop_back();
    if (node.is("Softmax") || node.is("Shape")) continue;
    if (!fill_value(node) && !passes_mask(node)) return false;
    for (const ir::Value* output : node.outputs()) {
      if (!output) continue;
      if (output->is_graph_output()) return false;
      for (const ir::Use& use : output->uses()) {
        if (seen.insert(use.node).second) pending.push_back(use.node);
      }
    }
  }
  return true;
}

Tensor softened(const Tensor& mask) {
  Tensor result = mask.clone();
  for (float& value : result.values<float>()) value = value <= -qdq::kSmallestMask ? kSoftMask : value;
  return result;
}

}  // namespace

std::unordered_set<const ir::Value*> masked_values(const ir::Graph& graph) {
  std::unordered_set<const ir::Value*> masked;
  ir::for_each_node(graph, [&](const ir::Node& node) {
    if (is_mask(fill_value(node))) masked.insert(node.output());
    if (!passes_mask(node)) return;
    for (const ir::Value* input : node.inputs()) {
      if (input && is_mask(input->constant())) masked.insert(input);
      if (input && masked.contains(input)) masked.insert(node.outputs().begin(), node.outputs().end());
    }
  });
  return masked;
}

void soften_masks(ir::Model& model) {
  ir::for_each_node(model.graph(), [&](const ir::Node& node) {
    if (is_mask(fill_value(node)) && ends_in_softmaxes(node))
      model.set_attributes(node, {{"value", softened(*fill_value(node))}});
    for (std::size_t index = 0; passes_mask(node) && index < node.inputs().size(); ++index) {
      const Tensor* constant = node.constant_input(index);
      if (is_mask(constant) && ends_in_softmaxes(node))
        model.set_input(node, index, model.add_constant(node.input(index)->name() + "_soft", softened(*constant)));
    }
  });
  model.remove_unused();
}

}  // namespace qfuse::targets::qnn
