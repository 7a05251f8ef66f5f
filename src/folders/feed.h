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
  Runner(const Model& model, const RunOptions& options);

  const ir::Graph& graph() const;
  Sample run(const Sample& offered, std::int64_t seen = 0);

 private:
  Model model_;
  runtime::Executor executor_;
};

}  // namespace qfuse::folders
