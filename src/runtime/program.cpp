#include "runtime/program.h"

namespace qfuse::runtime {

Program::Program(const ir::Graph& graph, Resources& resources, const OperatorFactory& factory, Program* outer)
    : graph_(graph), resources_(resources), outer_(outer), inputs_(graph.inputs().size()) {
  // Steps point at each other's tensors, so the vectors that hold those never move.
  steps_.reserve(graph.nodes().size());
  for (std::size_t i = 0; i < inputs_.size(); ++i) slots_[graph.inputs()[i]] = {&inputs_[i]};
  for (const ir::Node& node : graph.nodes()) {
    try {
      add_step(node, factory);
    } catch (...) {
      rethrow_in(node.label());
    }
  }
  for (const ir::Value* output : graph.outputs()) outputs_.push_back(read(output));
  for (const auto& [value, slot] : std::exchange(slots_, {})) {
    if (slot.last_step) steps_[*slot.last_step].released.push_back(slot.tensor);
  }
}

void Program::add_step(const ir::Node& node, const OperatorFactory& factory) {
  Step& step = steps_.emplace_back(Step{&node, std::vector<Tensor>(node.outputs().size())});
  for (const ir::Value* input : node.inputs()) step.inputs.push_back(read(input));
  step.run = factory(node, [&](const ir::Graph& subgraph) -> Subgraph {
    Program& program = inner_.emplace_back(subgraph, resources_, factory, this);
    return {&subgraph, [&program](std::span<const Tensor> inputs) { return program.run(inputs); }};
  });
  for (std::size_t i = 0; i < step.outputs.size(); ++i) {
    const ir::Value* output = node.output(i);
    if (!output) continue;
    slots_[output] = {&step.outputs[i], output->is_graph_output() ? std::nullopt : std::optional(steps_.size() - 1)};
  }
}

/// Keeps the value alive through the step that its own program is planning.
const Tensor* Program::read(const ir::Value* value) {
  if (!value || value->constant()) return value ? value->constant() : nullptr;
  for (Program* owner = this; owner; owner = owner->outer_) {
    const auto found = owner->slots_.find(value);
    if (found == owner->slots_.end()) continue;
    if (found->second.last_step) found->second.last_step = owner->steps_.size() - 1;
    return found->second.tensor;
  }
  fail_unsupported("\"{}\" is a constant that is sparse or holds no numbers", value->name());
}

void Program::release_all() {
  std::ranges::fill(inputs_, Tensor{});
  for (Step& step : steps_) std::ranges::fill(step.outputs, Tensor{});
}

std::vector<Tensor> Program::run(std::span<const Tensor> inputs) {
  ensure(inputs.size() == inputs_.size(), "there is a tensor for each input");
  reached_ = true;
  std::ranges::copy(inputs, inputs_.begin());
  // A step with subgraphs counts as one.
  const bool is_timed = resources_.times_steps && !outer_;
  auto start = is_timed ? std::chrono::steady_clock::now() : std::chrono::steady_clock::time_point{};
  for (Step& step : steps_) {
    try {
      Call call(resources_, step.inputs, step.outputs);
      step.run(call);
    } catch (...) {
      release_all();
      rethrow_in(step.node->label());
    }
    for (Tensor* tensor : step.released) *tensor = {};
    if (!is_timed) continue;
    const auto end = std::chrono::steady_clock::now();
    step.elapsed = end - std::exchange(start, end);
  }
  std::vector<Tensor> results;
  results.reserve(outputs_.size());
  for (const Tensor* output : outputs_) results.push_back(*output);
  release_all();
  return results;
}

void Program::find_unreached(std::vector<const ir::Graph*>& graphs) const {
  for (const Program& program : inner_) {
    if (!program.reached_) graphs.push_back(&program.graph_);
    program.find_unreached(graphs);
  }
}

}  // namespace qfuse::runtime
