#pragma once

#include "ir/ir.h"
#include "metrics/errors.h"
#include "qfuse/compare.h"

namespace qfuse::metrics {

/// The error of each of a graph's outputs.
class OutputErrors {
 public:
  /// The graph must outlive it.
  explicit OutputErrors(const ir::Graph& reference);

  void add(const Sample& reference, const Sample& actual);

  /// In the order of the graph's outputs.
  std::vector<OutputError> results() const;

 private:
  std::vector<std::pair<const ir::Value*, ErrorAccumulator>> outputs_;
};

}  // namespace qfuse::metrics
