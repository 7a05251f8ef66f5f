#include "runtime/executor.h"

#include "runtime/fold_constants.h"
#include "runtime/lowering.h"
#include "runtime/registry.h"

namespace qfuse::runtime {
namespace {

void expect_known_ops(const ir::Graph& graph) {
  std::map<std::string, std::string> example_by_op;
  ir::for_each_node(graph, [&](const ir::Node& node) {
    if (find_op(node) || node.is("Observe", kPrivate)) return;
    example_by_op.try_emplace(node.domain().empty() ? node.op() : node.domain() + "." + node.op(), node.display_name());
  });
  std::vector<std::string> missing;
  missing.reserve(example_by_op.size());
  for (const auto& [op, example] : example_by_op) missing.push_back(text("{} (as in \"{}\")", op, example));
  if (!missing.empty()) fail_unsupported("qfuse cannot run these operators: {}", listed(missing));
}

}  // namespace

Executor::Executor(const ir::Model& model, const ExecutorOptions& options, Observer observer)
    : model_(model.clone()),
      observer_(std::move(observer)),
      resources_{kernels::Context(kernels::find_isa(options.isa), options.threads)} {
  add_observers(options.observed);
  tidy(model_);
  expect_known_ops(graph());
  lower(model_);
  plan();
}

/// An observer is a node, so it counts as a use, and no rewrite can fuse its value away.
void Executor::add_observers(const std::vector<std::string>& names) {
  for (std::int64_t index = 0; index < std::ssize(names); ++index) {
    const ir::Value* value = model_.find_value(names[index]);
    if (!value) fail_input("the model has no value named \"{}\"", names[index]);
    ir::NodeSpec spec{.op = "Observe", .inputs = {value}, .attributes = {{"index", index}}, .domain = kPrivate};
    value->producer() ? model_.insert_after(*value->producer(), std::move(spec))
                      : model_.prepend_node(graph(), std::move(spec));
  }
}

Operator Executor::operator_for(const ir::Node& node) const {
  if (node.is("Observe", kPrivate)) {
    return [this, index = node.integer("index", 0)](Call& call) { observer_(index, call.input(0)); };
  }
  try {
    return create_operator(node);
  } catch (...) {
    rethrow_in(node.label());
  }
}

void Executor::plan() {
  // Steps point at each other's tensors, so the vectors that hold those get their final size first.
  inputs_.resize(graph().inputs().size());
  steps_.reserve(graph().nodes().size());
  std::unordered_map<const ir::Value*, Tensor*> tensors;
  for (std::size_t i = 0; i < inputs_.size(); ++i) tensors[graph().inputs()[i]] = &inputs_[i];
  const auto tensor_of = [&](const ir::Value* value) -> const Tensor* {
    if (!value || value->constant()) return value ? value->constant() : nullptr;
    if (!tensors.contains(value))
      fail_unsupported("\"{}\" is a constant that is sparse or holds no numbers", value->name());
    return tensors.at(value);
  };

  std::unordered_map<const ir::Value*, std::size_t> last_step;
  for (const ir::Node& node : graph().nodes()) {
    Step& step = steps_.emplace_back(Step{&node, operator_for(node), {}, std::vector<Tensor>(node.outputs().size())});
    for (const ir::Value* input : node.inputs()) {
      step.inputs.push_back(tensor_of(input));
      if (last_step.contains(input)) last_step[input] = steps_.size() - 1;
    }
    for (std::size_t i = 0; i < step.outputs.size(); ++i) {
      if (!node.output(i)) continue;
      tensors[node.output(i)] = &step.outputs[i];
      if (!node.output(i)->is_graph_output()) last_step[node.output(i)] = steps_.size() - 1;
    }
  }
  for (const auto& [value, step] : last_step) steps_[step].released.push_back(tensors.at(value));
  for (const ir::Value* output : graph().outputs()) outputs_.push_back(tensor_of(output));
}

void Executor::release_all() {
  std::ranges::fill(inputs_, Tensor{});
  for (Step& step : steps_) std::ranges::fill(step.outputs, Tensor{});
}

std::vector<Tensor> Executor::run(std::span<const Tensor> inputs) {
  ensure(inputs.size() == inputs_.size(), "there is a tensor for each input");
  std::ranges::copy(inputs, inputs_.begin());
  resources_.work = {};
  auto start = std::chrono::steady_clock::now();
  for (Step& step : steps_) {
    try {
      Call call(resources_, step.inputs, step.outputs);
      step.run(call);
    } catch (...) {
      release_all();
      rethrow_in(step.node->label());
    }
    for (Tensor* tensor : step.released) *tensor = {};
    const auto end = std::chrono::steady_clock::now();
    step.elapsed = end - std::exchange(start, end);
  }
  // Copies, so that the caller holds neither a pooled buffer nor one of the model's constants.
  std::vector<Tensor> results;
  results.reserve(outputs_.size());
  for (const Tensor* output : outputs_) results.push_back(output->clone());
  release_all();
  return results;
}

}  // namespace qfuse::runtime
