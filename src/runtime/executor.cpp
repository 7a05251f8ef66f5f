#include "runtime/executor.h"

#include "core/sequence.h"
#include "ir/tidy.h"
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

/// An observer is a node, so it counts as a use, and no rewrite can fuse its value away.
void add_observers(ir::Model& model, const std::vector<std::string>& names) {
  for (std::int64_t index = 0; index < std::ssize(names); ++index) {
    const ir::Value* value = model.find_value(names[index]);
    if (!value) fail_input("the model has no value named \"{}\"", names[index]);
    model.insert_after_definition(
        *value, {.op = "Observe", .inputs = {value}, .attributes = {{"index", index}}, .domain = kPrivate});
  }
}

ir::Model lowered(const ir::Model& original, const std::vector<std::string>& observed) {
  ir::Model model = original.clone();
  add_observers(model, observed);
  ir::spell_out_old_defaults(model);
  tidy(model);
  expect_known_ops(model.graph());
  lower(model);
  return model;
}

Program::OperatorFactory operators_with(Observer observer) {
  return [observer = std::move(observer)](const ir::Node& node, const SubgraphFactory& subgraphs) -> Operator {
    if (!node.is("Observe", kPrivate) || !observer) return create_operator(node, subgraphs);
    return [observer, index = node.integer("index", 0)](Call& call) { observer(index, call.input(0)); };
  };
}

}  // namespace

Executor::Executor(const ir::Model& model, const ExecutorOptions& options, Observer observer)
    : model_(lowered(model, options.observed)),
      resources_{kernels::Context(kernels::find_isa(options.isa), options.threads), options.keeps_all_weights},
      program_(model_.graph(), resources_, operators_with(std::move(observer))) {}

std::vector<Tensor> Executor::run(std::span<const Tensor> inputs) {
  resources_.work = {};
  std::vector<Tensor> results = program_.run(inputs);
  // The caller must hold neither a pooled buffer nor one of the model's constants.
  for (Tensor& result : results) result = deep_copy(result);
  return results;
}

std::set<std::string> Executor::unreached_subgraphs() const {
  std::vector<const ir::Graph*> graphs;
  program_.find_unreached(graphs);
  std::set<std::string> names;
  for (const ir::Graph* graph : graphs) {
    if (!graph->outputs().empty()) names.insert(graph->outputs()[0]->name());
  }
  return names;
}

}  // namespace qfuse::runtime
