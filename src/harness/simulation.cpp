#include "harness/simulation.h"

#include <ranges>

#include "core/element_type.h"
#include "ir/op_facts.h"
#include "qdq/quantizer_nodes.h"
#include "runtime/registry.h"

namespace qfuse::harness {
namespace {

/// Makes the weights float constants, which operators pack only once. Returns them.
std::unordered_set<const ir::Value*> dequantize_constants(ir::Model& model) {
  std::unordered_set<const ir::Value*> made;
  for (const ir::Node& node : model.graph().nodes()) {
    const auto is_fixed = [](const ir::Value* input) { return !input || input->constant(); };
    const auto was_made = [&](const ir::Value* input) { return made.contains(input); };
    if (node.removed() || node.outputs().size() != 1 || !node.output() || !node.subgraphs().empty()) continue;
    if (!std::ranges::all_of(node.inputs(), is_fixed)) continue;
    if (!qdq::is_dequantize(node) && std::ranges::none_of(node.inputs(), was_made)) continue;
    std::vector<const Tensor*> inputs(node.inputs().size());
    for (std::size_t i = 0; i < inputs.size(); ++i) inputs[i] = node.constant_input(i);
    made.insert(node.output());
    model.make_constant(*node.output(), runtime::evaluate(node, inputs)[0]);
  }
  return made;
}

std::optional<Quantizer> read_quantizer(const ir::Node& dequantize) {
  Quantizer quantizer{{&dequantize}};
  do {
    quantizer.nodes.insert(quantizer.nodes.begin(), quantizer.nodes.front()->input(0)->producer());
  } while (quantizer.nodes.front() && quantizer.nodes.front()->is("Clip"));
  if (!quantizer.nodes.front() || !qdq::is_quantize(*quantizer.nodes.front())) return std::nullopt;

  const std::optional<QuantParams> params = qdq::constant_params(*quantizer.nodes.front());
  if (!params || !params->per_tensor()) return quantizer;
  const IntegerRange limits = limits_of(params->type);
  Range integers{static_cast<float>(limits.min), static_cast<float>(limits.max)};
  for (const ir::Node* node : quantizer.nodes) {
    if (const std::optional<Range> bounds = ir::clamp_bounds(*node))
      integers = {std::max(integers.min, bounds->min), std::min(integers.max, bounds->max)};
  }
  const auto real = [&](float integer) {
    constexpr double kLargest = std::numeric_limits<float>::max();
    const double value = (static_cast<double>(integer) - params->zero_point()) * params->scale();
    return static_cast<float>(std::clamp(value, -kLargest, kLargest));
  };
  quantizer.params = params;
  if (integers.min < integers.max) quantizer.range = {real(integers.min), real(integers.max)};
  return quantizer;
}

Tensor clipped(const Tensor& tensor, std::optional<Range> range) {
  if (!range || tensor.type() != ElementType::float32) return tensor;
  Tensor result = tensor.clone();
  for (float& value : result.values<float>()) value = std::clamp(value, range->min, range->max);
  return result;
}

}  // namespace

Simulation::Simulation(ir::Model model, const RunOptions& options)
    : dequantized_constants_(dequantize_constants(model)), interpreter_(std::move(model), options) {
  for (const ir::Node& node : graph().nodes()) {
    if (auto quantizer = qdq::is_dequantize(node) ? read_quantizer(node) : std::nullopt)
      quantizers_.emplace(&node, *std::move(quantizer));
  }
}

const Quantizer* Simulation::quantizer_ending_in(const ir::Node* node) const {
  const auto found = quantizers_.find(node);
  return found == quantizers_.end() ? nullptr : &found->second;
}

bool Simulation::is_rounded_constant(const ir::Value* value) const {
  const Tensor* stored = value ? value->constant() : nullptr;
  if (!stored) return false;
  return dequantized_constants_.contains(value) ||
         (stored->size() > 1 && stored->type() != ElementType::boolean && bits_of(stored->type()) <= 8);
}

std::vector<Tensor> Simulation::finish_without_rounding(const ir::Node& last, Trace changes, const Trace& base) {
  try {
    for (const ir::Node& node : std::ranges::subrange(std::next(ir::Model::position_of(last)), graph().nodes().end())) {
      const Quantizer* quantizer = quantizer_ending_in(&node);
      if (!quantizer || quantizer->input().constant()) {
        interpreter_.run(node, changes, base);
        continue;
      }
      const ir::Value* input = &quantizer->input();
      changes[node.output()] = clipped((changes.contains(input) ? changes : base).at(input), quantizer->range);
    }
  } catch (const InputError&) {
    return {};
  }
  return interpreter_.outputs(changes, base);
}

}  // namespace qfuse::harness
