// One executor for float and integer graphs.
#pragma once

#include <chrono>

#include "runtime/operator.h"

namespace qfuse::runtime {

struct ExecutorOptions {
  std::string isa = "auto";
  int threads = 1;  // 0 means one per core
  /// Names of values that are handed to the observer as they are computed.
  std::vector<std::string> observed;
};

/// Gets the index of a value in ExecutorOptions::observed. The tensor is valid only during the call, and its
/// channels may have moved to the last axis.
using Observer = std::function<void(std::size_t, const Tensor&)>;

class Executor {
 public:
  struct Step {
    const ir::Node* node;
    Operator run;
    std::vector<const Tensor*> inputs;
    std::vector<Tensor> outputs;
    std::vector<Tensor*> released;                  // what no later step reads, so its buffer can be reused
    std::chrono::steady_clock::duration elapsed{};  // in the last run
  };

  /// Tidies and lowers its own copy of the model. Throws UnsupportedError with every op that it cannot run.
  Executor(const ir::Model& model, const ExecutorOptions& options, Observer observer = {});
  Executor(const Executor&) = delete;
  Executor& operator=(const Executor&) = delete;

  /// Takes and returns tensors in the order of the graph's inputs and outputs. One run at a time.
  std::vector<Tensor> run(std::span<const Tensor> inputs);

  const ir::Graph& graph() const { return model_.graph(); }
  const std::vector<Step>& steps() const { return steps_; }

  /// The work counted there is that of the last run.
  const Resources& resources() const { return resources_; }

 private:
  void add_observers(const std::vector<std::string>& names);
  void plan();
  Operator operator_for(const ir::Node& node) const;
  void release_all();

  ir::Model model_;
  Observer observer_;
  Resources resources_;
  std::vector<Step> steps_;
  std::vector<Tensor> inputs_;
  std::vector<const Tensor*> outputs_;
};

}  // namespace qfuse::runtime
