#include "runtime/executor.h"

#include <cstring>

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
    // The private ops trust their attributes, so no file may name one.
    if (node.domain() == kPrivate ? node.op() == "Observe" : find_op(node) != nullptr) return;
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

Program::OperatorFactory operators_with(KeptByNode& kept, Observer observer) {
  return [&kept, observer = std::move(observer)](const ir::Node& node, const SubgraphFactory& subgraphs) -> Operator {
    if (!node.is("Observe", kPrivate) || !observer) return create_operator(node, subgraphs, &kept);
    return [observer, index = node.integer("index", 0)](Call& call) { observer(index, call.input(0)); };
  };
}

}  // namespace

Executor::Executor(const ir::Model& model, const ExecutorOptions& options, Observer observer)
    : shared_(std::make_shared<Shared>(Shared{lowered(model, options.observed), options.isa})),
      resources_{kernels::Context(kernels::find_isa(options.isa), options.threads), options.keeps_all_weights,
                 options.transforms_floats},
      program_(graph(), resources_, operators_with(shared_->kept, std::move(observer))) {
  shared_->threads = resources_.kernels.threads();
  for (const auto& [place, kept] : shared_->kept) {
    if (!kept->replaces.empty()) shared_->awaited.push_back(kept.get());
  }
}

Executor::Executor(const Executor& other, Sibling /*tag*/)
    : shared_(other.shared_),
      resources_{kernels::Context(kernels::find_isa(shared_->isa), shared_->threads),
                 other.resources_.keeps_all_weights, other.resources_.transforms_floats},
      program_(graph(), resources_, operators_with(shared_->kept, {})) {}

std::vector<Tensor> Executor::run(std::span<const Tensor> inputs) {
  std::vector<Tensor> own(graph().outputs().size());
  const auto place = [&](std::size_t index, ElementType type, const Shape& shape) {
    return own[index] = Tensor(type, shape);
  };
  std::vector<Tensor> results = run_placed(inputs, place);
  // The caller must hold neither a pooled buffer nor one of the model's constants.
  for (std::size_t i = 0; i < results.size(); ++i) {
    if (is_nothing(own[i])) results[i] = deep_copy(results[i]);
  }
  return results;
}

void Executor::run_into(std::span<const Tensor> inputs, Placer place) {
  const std::vector<Tensor> results = run_placed(inputs, place);
  for (std::size_t i = 0; i < results.size(); ++i) {
    Tensor placed = place(i, results[i].type(), results[i].shape());
    if (placed.size() > 0 && placed.bytes() != results[i].bytes())
      std::memmove(placed.bytes(), results[i].bytes(), placed.byte_size());
  }
}

std::vector<Tensor> Executor::run_in_place(std::span<const Tensor> inputs) { return run_placed(inputs, std::nullopt); }

std::vector<Tensor> Executor::run_placed(std::span<const Tensor> inputs, const std::optional<Placer>& place) {
  resources_.work = {};
  resources_.place = place ? &*place : nullptr;
  resources_.graph_inputs = inputs;
  return program_.run(inputs);
}

void Executor::release_replaced_constants() {
  Shared& shared = *shared_;
  const auto is_replaced = [&](const ir::Use& use) { return shared.replaced.contains({use.node, use.index}); };
  for (const Kept* kept : shared.awaited) {
    if (!kept->value) continue;
    for (const auto [node, index] : kept->replaces) {
      shared.replaced.emplace(node, index);
      const ir::Value& value = *node->input(index);
      if (!value.is_graph_output() && std::ranges::all_of(value.uses(), is_replaced))
        shared.model.make_constant(value, Tensor(value.constant()->type(), value.constant()->shape(), nullptr));
    }
  }
  std::erase_if(shared.awaited, [](const Kept* kept) { return kept->value != nullptr; });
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
