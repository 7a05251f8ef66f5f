#include "runtime/program.h"

#include "ir/patterns.h"

namespace qfuse::runtime {

Program::Program(const ir::Graph& graph, Resources& resources, const OperatorFactory& factory, Program* outer)
    : graph_(graph), resources_(resources), outer_(outer), inputs_(graph.inputs().size()) {
  // Steps point at each other's tensors, so the vectors that hold those never move.
  steps_.reserve(graph.nodes().size());
  for (std::size_t i = 0; i < inputs_.size(); ++i) slots_[graph.inputs()[i]] = {&inputs_[i]};
  // What a branch gives is what its If does.
  const Step* const owner = outer ? &outer->steps_.back() : nullptr;
  for (std::size_t i = 0; i < graph.outputs().size(); ++i) {
    const bool is_passed_on = owner && owner->node->is("If") && i < owner->destinations.size();
    if (const auto place = is_passed_on ? owner->destinations[i].output : owner ? std::nullopt : std::optional(i))
      results_.emplace(graph.outputs()[i], *place);
  }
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
  step.destinations = destinations_of(step);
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

std::vector<Destination> Program::destinations_of(const Step& step) const {
  const ir::Node& node = *step.node;
  std::vector<Destination> destinations;
  for (std::size_t i = 0; i < node.outputs().size(); ++i) {
    const auto found = results_.find(node.output(i));
    if (found == results_.end()) continue;
    destinations.resize(node.outputs().size());
    destinations[i].output = found->second;
    for (std::size_t input = 0; input < node.inputs().size() && node.domain() == ir::kMicrosoft; ++input) {
      const std::optional<ir::CacheUse> cache = ir::match_cache({&node, input});
      const ir::Value* past = node.input(input);
      const auto reads_elements = [](const ir::Use& use) {
        return !use.node->is("Shape") && !use.node->is("Sizes", kPrivate);
      };
      if (cache && cache->present == node.output(i) && past && !past->producer() && !past->is_graph_output() &&
          std::ranges::count_if(past->uses(), reads_elements) == 1)
        destinations[i].may_overwrite = step.inputs[input];
    }
  }
  return destinations;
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

/// A large model's weights push the steps out of every cache, and each is several pointers deep.
void Program::prefetch_after(const Step& step) const {
  const std::ptrdiff_t left = &steps_.back() - &step;
  if (left < 3) return;
  const Step &next = (&step)[1], &second = (&step)[2];
  for (const Tensor* input : next.inputs) __builtin_prefetch(input);
  const auto fetch = [](const auto*... places) { (__builtin_prefetch(static_cast<const void*>(places)), ...); };
  fetch(second.inputs.data(), second.outputs.data(), second.released.data(), &step + 3, &(&step)[3].released);
}

std::vector<Tensor> Program::run(std::span<const Tensor> inputs) {
  ensure(inputs.size() == inputs_.size(), "there is a tensor for each input");
  reached_ = true;
  std::ranges::copy(inputs, inputs_.begin());
  // A step with subgraphs counts as one.
  const bool is_timed = resources_.times_steps && !outer_;
  auto start = is_timed ? std::chrono::steady_clock::now() : std::chrono::steady_clock::time_point{};
  for (Step& step : steps_) {
    prefetch_after(step);
    try {
      Call call(resources_, step.inputs, step.outputs, step.destinations);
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
