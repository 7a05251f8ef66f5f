// Runs a graph node by node on the executor's operators, with none of its rewrites. That is slower, but every value
// exists, in the model's own layout, and a run can be taken up again from any of them.
#pragma once

#include <unordered_set>

#include "qfuse/session.h"
#include "runtime/operator.h"

namespace qfuse::harness {

/// The values of one run of the main graph, without the constants.
using Trace = std::unordered_map<const ir::Value*, Tensor>;

using NodeSet = std::unordered_set<const ir::Node*>;

/// Which readers of a value do not see a change to it.
struct Spared {
  NodeSet nodes;
  bool graph_output = false;
};

class Interpreter {
 public:
  /// Gives the operator for a node that the executor does not know, and an empty one for any other.
  using OwnOperators = std::function<runtime::Operator(const ir::Node&)>;

  Interpreter(ir::Model model, const RunOptions& options, const OwnOperators& own = {});

  const ir::Model& model() const { return model_; }
  const ir::Graph& graph() const { return model_.graph(); }

  /// A node's inputs, and then what its subgraphs capture.
  const ir::Values& operands(const ir::Node& node) const { return steps_.at(&node).operands; }

  /// A trace that holds the inputs only.
  Trace start(std::span<const Tensor> inputs) const;

  /// Adds the node's results to `trace`. An operand that is not there comes from `base`.
  void run(const ir::Node& node, Trace& trace, const Trace& base = {});

  Trace run(std::span<const Tensor> inputs);

  /// A run that keeps nothing else.
  std::vector<Tensor> outputs_for(std::span<const Tensor> inputs);

  std::vector<Tensor> outputs(const Trace& trace, const Trace& base = {}) const;

  std::size_t output_index(const ir::Value& output) const { return output_indexes_.at(&output); }

  /// The outputs that depend on `value`, had it been `changed` in the run `base`. Empty if an op then refuses its
  /// input.
  std::optional<Trace> outputs_with(const Trace& base, const ir::Value& value, Tensor changed, const Spared& spared);

  /// How many runs a study may make where it wants one for each layer. That is enough for any real model, and keeps
  /// the time from growing with the square of the nodes.
  std::size_t affordable_runs() const;

  /// A measure of all that it has run, in multiply-adds or their like. Unlike time, it is the same on every machine.
  double work() const { return work_; }

 private:
  struct Step {
    ir::Values operands;
    runtime::Operator run;
    ir::Values last_read;  // what no later node reads
    std::size_t position = 0;
  };

  ir::Model model_;
  runtime::Resources resources_;
  std::unordered_map<const ir::Node*, Step> steps_;
  std::unordered_multimap<const ir::Value*, const ir::Node*> readers_;
  std::unordered_map<const ir::Value*, std::size_t> output_indexes_;
  double work_ = 0;
};

}  // namespace qfuse::harness
