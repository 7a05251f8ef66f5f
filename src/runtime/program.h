#pragma once

#include <chrono>
#include <list>

#include "runtime/operator.h"

namespace qfuse::runtime {

/// One graph as a list of steps, each of which knows its tensors and what it may release.
class Program {
 public:
  struct Step {
    const ir::Node* node;
    std::vector<Tensor> outputs;
    Operator run;
    std::vector<const Tensor*> inputs;
    std::vector<Destination> destinations;          // empty, or one for each output
    std::vector<Tensor*> released;                  // what no later step reads, so its buffer can be reused
    std::chrono::steady_clock::duration elapsed{};  // in the last run, if it was timed
  };

  /// Makes a node's operator. The second argument plans the node's subgraphs.
  using OperatorFactory = std::function<Operator(const ir::Node&, const SubgraphFactory&)>;

  /// A subgraph's program reads the values of the programs around it in place.
  Program(const ir::Graph& graph, Resources& resources, const OperatorFactory& factory, Program* outer = nullptr);
  Program(const Program&) = delete;
  Program& operator=(const Program&) = delete;

  /// The results may share pooled buffers and the graph's constants.
  std::vector<Tensor> run(std::span<const Tensor> inputs);

  const std::vector<Step>& steps() const { return steps_; }

  /// Adds the subgraphs, at any depth, that no run has entered.
  void find_unreached(std::vector<const ir::Graph*>& graphs) const;

 private:
  struct Slot {
    Tensor* tensor;
    std::optional<std::size_t> last_step;  // empty for the graph's inputs and outputs
  };

  void add_step(const ir::Node& node, const OperatorFactory& factory);
  const Tensor* read(const ir::Value* value);
  std::vector<Destination> destinations_of(const Step& step) const;
  void prefetch_after(const Step& step) const;
  void release_all();

  const ir::Graph& graph_;
  Resources& resources_;
  Program* outer_;
  std::vector<Tensor> inputs_;
  std::vector<const Tensor*> outputs_;
  std::vector<Step> steps_;
  std::list<Program> inner_;
  std::unordered_map<const ir::Value*, Slot> slots_;
  std::unordered_map<const ir::Value*, std::size_t> results_;  // their places among the outermost graph's outputs
  bool reached_ = false;
};

}  // namespace qfuse::runtime
