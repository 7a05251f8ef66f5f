#include "harness/interpreter.h"

#include <ranges>

#include "ir/copy.h"
#include "ir/queries.h"
#include "runtime/executor.h"
#include "runtime/registry.h"

namespace qfuse::harness {
namespace {

/// A node with subgraphs runs as a model of its own, whose inputs are the node's operands.
runtime::Operator control_flow(const ir::Model& model, const ir::Node& node, const ir::Values& operands,
                               const RunOptions& options) {
  ir::Model alone;
  alone.opsets = model.opsets;
  std::unordered_map<const ir::Value*, const ir::Value*> stand_ins;
  ir::Values inputs, outputs;
  std::vector<std::size_t> positions;
  for (std::size_t i = 0; i < operands.size(); ++i) {
    if (!operands[i] || stand_ins.contains(operands[i])) continue;
    inputs.push_back(stand_ins[operands[i]] = alone.add_value(operands[i]->name(), operands[i]->type));
    positions.push_back(i);
  }
  alone.set_graph_inputs(alone.graph(), inputs);
  ir::NodeSpec spec = node.spec();
  for (const ir::Value*& input : spec.inputs) input = input ? stand_ins.at(input) : nullptr;
  for (const ir::Value*& output : spec.outputs)
    outputs.push_back(output = output ? alone.add_value(output->name(), output->type) : alone.add_value("unused"));
  const ir::Node& copy = alone.append_node(alone.graph(), std::move(spec));
  for (const auto& [name, subgraph] : node.subgraphs())
    ir::Copier(alone, stand_ins).copy_graph(*subgraph, alone.add_subgraph(copy, name));
  alone.set_graph_outputs(alone.graph(), outputs);

  const auto executor =
      std::make_shared<runtime::Executor>(alone, runtime::ExecutorOptions{options.isa, options.threads});
  return [executor, positions](runtime::Call& call) {
    std::vector<Tensor> given;
    given.reserve(positions.size());
    for (const std::size_t position : positions) given.push_back(call.input(position));
    const std::vector<Tensor> results = executor->run(given);
    for (std::size_t i = 0; i < results.size(); ++i) call.set_output(results[i], i);
    call.resources().work = executor->resources().work;
  };
}

const Tensor* find(const ir::Value* value, const Trace& trace, const Trace& base) {
  if (!value || value->constant()) return value ? value->constant() : nullptr;
  for (const Trace* place : {&trace, &base}) {
    if (const auto found = place->find(value); found != place->end()) return &found->second;
  }
  fail_unsupported("\"{}\" is a constant that is sparse or holds no numbers", value->name());
}

}  // namespace

Interpreter::Interpreter(ir::Model model, const RunOptions& options, const OwnOperators& own)
    : model_(std::move(model)), resources_{kernels::Context(kernels::find_isa(options.isa), options.threads)} {
  model_.compact();
  for (std::size_t i = 0; i < graph().outputs().size(); ++i) output_indexes_.emplace(graph().outputs()[i], i);
  std::unordered_set<const ir::Value*> read_later(graph().outputs().begin(), graph().outputs().end());
  for (const ir::Node& node : graph().nodes() | std::views::reverse) {
    Step& step = steps_[&node] = {ir::inputs_and_captures(node), own ? own(node) : nullptr};
    step.position = graph().nodes().size() - steps_.size();
    for (const ir::Value* operand : step.operands) {
      if (operand && !operand->constant()) readers_.emplace(operand, &node);
      if (read_later.insert(operand).second) step.last_read.push_back(operand);
    }
    if (step.run) continue;
    step.run = ir::at_node(node, [&] {
      return node.subgraphs().empty() ? runtime::create_operator(node)
                                      : control_flow(model_, node, step.operands, options);
    });
  }
}

std::size_t Interpreter::affordable_runs() const {
  constexpr std::size_t kMostSteps = 5'000'000, kFewestRuns = 32;
  return std::max(kFewestRuns, kMostSteps / (steps_.size() + 1));
}

Trace Interpreter::start(std::span<const Tensor> inputs) const {
  ensure(inputs.size() == graph().inputs().size(), "there is a tensor for each input");
  Trace trace;
  for (std::size_t i = 0; i < inputs.size(); ++i) trace[graph().inputs()[i]] = inputs[i];
  return trace;
}

void Interpreter::run(const ir::Node& node, Trace& trace, const Trace& base) {
  // What starting a node, and writing an element, cost in multiply-adds.
  constexpr double kNodeWork = 1e5, kElementWork = 64;
  Step& step = steps_.at(&node);
  std::vector<const Tensor*> inputs;
  inputs.reserve(step.operands.size());
  for (const ir::Value* operand : step.operands) inputs.push_back(find(operand, trace, base));
  std::vector<Tensor> results(node.outputs().size());
  resources_.work = {};
  ir::at_node(node, [&] {
    runtime::Call call(resources_, inputs, results);
    step.run(call);
  });
  work_ += kNodeWork + static_cast<double>(resources_.work.floating + resources_.work.integer);
  for (std::size_t i = 0; i < results.size(); ++i) {
    work_ += kElementWork * static_cast<double>(results[i].size());
    if (node.output(i)) trace[node.output(i)] = std::move(results[i]);
  }
}

Trace Interpreter::run(std::span<const Tensor> inputs) {
  Trace trace = start(inputs);
  for (const ir::Node& node : graph().nodes()) run(node, trace);
  return trace;
}

std::vector<Tensor> Interpreter::outputs_for(std::span<const Tensor> inputs) {
  Trace trace = start(inputs);
  for (const ir::Node& node : graph().nodes()) {
    run(node, trace);
    for (const ir::Value* operand : steps_.at(&node).last_read) trace.erase(operand);
  }
  return outputs(trace);
}

std::vector<Tensor> Interpreter::outputs(const Trace& trace, const Trace& base) const {
  std::vector<Tensor> results;
  for (const ir::Value* output : graph().outputs()) results.push_back(*find(output, trace, base));
  return results;
}

std::optional<Trace> Interpreter::outputs_with(const Trace& base, const ir::Value& value, Tensor changed,
                                               const Spared& spared) {
  Trace trace{{&value, std::move(changed)}};
  std::map<std::size_t, const ir::Node*> pending;  // by position
  const auto add_readers = [&](const ir::Value* read) {
    for (auto [reader, end] = readers_.equal_range(read); read && reader != end; ++reader)
      pending.emplace(steps_.at(reader->second).position, reader->second);
  };
  const auto is_changed = [&](const ir::Value* operand) { return trace.contains(operand); };
  try {
    for (add_readers(&value); !pending.empty();) {
      const ir::Node& node = *pending.extract(pending.begin()).mapped();
      const Step& step = steps_.at(&node);
      auto hidden = spared.nodes.contains(&node) ? trace.extract(&value) : Trace::node_type{};
      if (std::ranges::any_of(step.operands, is_changed)) {
        run(node, trace, base);
        std::ranges::for_each(node.outputs(), add_readers);
      }
      trace.insert(std::move(hidden));
      for (const ir::Value* operand : step.last_read) trace.erase(operand);
    }
  } catch (const InputError&) {
    return std::nullopt;
  }
  if (spared.graph_output) trace.erase(&value);
  std::erase_if(trace, [](const auto& each) { return !each.first->is_graph_output(); });
  return trace;
}

}  // namespace qfuse::harness
