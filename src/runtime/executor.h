// One executor for float and integer graphs.
#pragma once

#include "runtime/program.h"

namespace qfuse::runtime {

struct ExecutorOptions {
  std::string isa = "auto";
  int threads = 1;  // 0 means one per core
  /// Names of values that are handed to the observer as they are computed.
  std::vector<std::string> observed;
  /// Otherwise the packed matrices count against the budget in weight_cache.h.
  bool keeps_all_weights = false;
  /// Float convolutions may take Winograd's method, which is exact enough for statistics; see kernels/conv.h.
  bool transforms_floats = false;
};

/// Gets the index of a value in ExecutorOptions::observed. The tensor is valid only during the call, and its
/// channels may have moved to the last axis.
using Observer = std::function<void(std::size_t, const Tensor&)>;

class Executor {
 public:
  /// Tidies and lowers its own copy of the model. Throws UnsupportedError with every op that it cannot run.
  Executor(const ir::Model& model, const ExecutorOptions& options, Observer observer = {});

  /// Another executor of the same model, without an observer. The two share what they derive from its constants.
  struct Sibling {};
  Executor(const Executor& other, Sibling);

  /// Takes and returns tensors in the order of the graph's inputs and outputs. One run at a time.
  std::vector<Tensor> run(std::span<const Tensor> inputs);

  /// The same without a copy of the results, which must not be changed. Their buffers serve again once they are
  /// dropped.
  std::vector<Tensor> run_in_place(std::span<const Tensor> inputs);

  /// The same into memory that `place` gives, which may be that of an input. Large results are computed right there.
  void run_into(std::span<const Tensor> inputs, Placer place);

  void time_steps() { resources_.times_steps = true; }
  void set_threads(int threads) { resources_.kernels.set_threads(threads); }

  /// Drops the elements of each constant that all its readers have packed. No sibling may be running.
  void release_replaced_constants();

  const ir::Graph& graph() const { return shared_->model.graph(); }
  const std::vector<Program::Step>& steps() const { return program_.steps(); }

  /// The work counted there is that of the last run.
  const Resources& resources() const { return resources_; }

  /// The subgraphs that no run has entered, each by the name of its first output, which no rewrite changes.
  std::set<std::string> unreached_subgraphs() const;

 private:
  struct Shared {
    ir::Model model;
    std::string isa;
    int threads = 1;
    KeptByNode kept;
    std::vector<const Kept*> awaited;  // those that will replace a constant, and were not made at the last look
    std::set<std::pair<const ir::Node*, std::size_t>> replaced;
  };

  std::vector<Tensor> run_placed(std::span<const Tensor> inputs, const std::optional<Placer>& place);

  std::shared_ptr<Shared> shared_;
  Resources resources_;
  Program program_;
};

}  // namespace qfuse::runtime
