#include "ir/rewrite.h"

#include "ir/queries.h"

namespace qfuse::ir {
namespace {

class Driver {
 public:
  Driver(Model& model, std::span<const Rule> rules) : model_(model), rules_(rules) {
    constexpr std::int64_t kPatchesPerNode = 100;
    for_each_node(model.graph(), [&](const Node&) { patches_left_ += kPatchesPerNode; });
  }

  Refusals run() {
    std::int64_t before = 0;
    do {
      before = patches_left_;
      refusals_.clear();
      sweep(model_.graph());
      model_.compact();
    } while (patches_left_ != before);
    return std::move(refusals_);
  }

 private:
  /// Resumes at the nodes that a patch added, so a chain of rewrites takes one sweep and not one sweep per link.
  void sweep(const Graph& graph) {
    for (auto node = graph.nodes().begin(); node != graph.nodes().end();) {
      if (const Node* resume = node->removed() ? nullptr : try_rules(*node)) {
        node = Model::position_of(*resume);
        continue;
      }
      for (const auto& [name, subgraph] : node->subgraphs()) sweep(*subgraph);
      ++node;
    }
  }

  const Node* try_rules(const Node& node) {
    for (const Rule rule : rules_) {
      Outcome outcome = at_node(node, [&] { return rule(node); });
      if (auto* declined = std::get_if<Declined>(&outcome)) refusals_[&node] = std::move(declined->reason);
      if (auto* patch = std::get_if<Patch>(&outcome)) {
        ensure(--patches_left_ > 0, "the rewrite rules come to an end");
        return std::move(*patch).apply(model_, node);
      }
    }
    return nullptr;
  }

  Model& model_;
  std::span<const Rule> rules_;
  Refusals refusals_;
  std::int64_t patches_left_ = 1;
};

}  // namespace

Refusals rewrite(Model& model, std::span<const Rule> rules) {
  model.prune();
  return Driver(model, rules).run();
}

}  // namespace qfuse::ir
