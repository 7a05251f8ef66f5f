// Gives a graph the inputs that transformers' own classes would make for it.
#pragma once

#include "qfuse/session.h"
#include "runtime/executor.h"

namespace qfuse::folders {

/// Whether the input holds keys or values of earlier steps.
bool is_past(const std::string& input);

/// Whether it follows from the others: masks of ones, positions and token types.
bool is_derived(const std::string& input);

/// Those of the offered tensors that the graph takes, with what is derived from them. `seen` tokens came before.
Sample feed(const ir::Graph& graph, const Sample& offered, std::int64_t seen = 0);

/// A graph that is ready to run, and names itself in errors.
class Runner {
 public:
  /// Unless it `keeps_all_weights`, its packed weights count against a job's budget.
  Runner(const Model& model, const RunOptions& options, bool keeps_all_weights = false);

  const ir::Graph& graph() const;
  Sample run(const Sample& offered, std::int64_t seen = 0);

  /// The same for a decoder's step, whose results must not be changed. Where the graph allows it, a past gets room for
  /// more tokens, and is then its own present.
  Sample step(const Sample& offered, std::int64_t seen);

  const kernels::Context& kernels() const { return executor_.resources().kernels; }

 private:
  Model model_;
  runtime::Executor executor_;
  std::map<std::size_t, std::size_t> roomy_pasts_;  // the input for each such output
};

}  // namespace qfuse::folders
