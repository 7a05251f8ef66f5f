#include <cmath>

#include "ir/op_facts.h"
#include "ir/patterns.h"
#include "ir/tidy.h"

namespace qfuse::ir {
namespace {

struct WithScalar {
  const Value* tensor;
  float scalar;
};

/// The operands of a binary node, if one is a single number that adds no axis to the other.
std::optional<WithScalar> scalar_operand(const Node& node) {
  for (const std::size_t index : {1, 0}) {
    if (index == 0 && node.is("Div")) break;
    const Value* other = node.input(1 - index);
    if (const std::optional<float> scalar = scalar_beside(*node.input(index), *other))
      return WithScalar{other, *scalar};
  }
  return std::nullopt;
}

/// The HardSigmoid, without an output, that gives `clipped` times `factor`.
std::optional<NodeSpec> hard_sigmoid_of(const Value& clipped, float factor) {
  const Node* clip = clipped.sole_consumer() ? clipped.produced_by("Clip") : nullptr;
  const std::optional<Range> bounds = clip ? clamp_bounds(*clip) : std::nullopt;
  if (!bounds || bounds->min != 0 || !(std::abs(bounds->max * factor - 1) < 1e-5F)) return std::nullopt;
  WithScalar shifted{clip->input(0), 0};
  if (const Node* add = shifted.tensor->produced_by("Add")) shifted = scalar_operand(*add).value_or(shifted);
  return NodeSpec{.op = "HardSigmoid",
                  .inputs = {shifted.tensor},
                  .attributes = {{"alpha", factor}, {"beta", shifted.scalar * factor}},
                  .name = clip->name()};
}

}  // namespace

Outcome gather_hard_sigmoid(const Node& scaling) {
  const auto operands = scaling.is("Mul") || scaling.is("Div") ? scalar_operand(scaling) : std::nullopt;
  if (!operands) return no_match;
  const float factor = scaling.is("Div") ? 1 / operands->scalar : operands->scalar;
  if (std::optional<NodeSpec> gate = hard_sigmoid_of(*operands->tensor, factor)) {
    gate->outputs = scaling.outputs();
    return replacement_node(*std::move(gate));
  }
  const Node* gating = operands->tensor->sole_consumer() ? operands->tensor->produced_by("Mul") : nullptr;
  for (std::size_t index = 0; gating && index < 2; ++index) {
    std::optional<NodeSpec> gate = hard_sigmoid_of(*gating->input(index), factor);
    if (!gate) continue;
    Patch patch;
    NodeSpec spec = gating->spec();
    spec.inputs[index] =
        patch.compute(spec.inputs[index]->name() + "_gate", *std::move(gate), spec.inputs[index]->type);
    spec.outputs = scaling.outputs();
    patch.add(std::move(spec));
    return patch;
  }
  return no_match;
}

}  // namespace qfuse::ir
