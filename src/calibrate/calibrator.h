#pragma once

#include "calibrate/statistics.h"
#include "calibrate/weights.h"
#include "runtime/executor.h"

namespace qfuse::calibrate {

/// Runs a float model on one sample after another, and folds the values that it is told to observe into statistics.
class Calibrator {
 public:
  Calibrator(const ir::Model& model, const runtime::ExecutorOptions& options);

  /// Returns the model's outputs.
  std::vector<Tensor> observe(std::span<const Tensor> inputs) { return executor_.run(inputs); }

  /// In the order of ExecutorOptions::observed.
  const std::vector<Statistics>& statistics() const { return statistics_; }

  std::set<std::string> unreached_subgraphs() const { return executor_.unreached_subgraphs(); }

 private:
  std::vector<Statistics> statistics_;
  runtime::Executor executor_;
};

struct PlanOptions {
  Scheme activations;
  bool reduce_range = false;  // uint8 activations use 0..127
  WeightScheme weights;
  std::function<Range(const Statistics&)> select_range;
};

/// `statistics` are those of Placement::observed_values().
qdq::Plan choose_plan(const qdq::Placement& placement, std::span<const Statistics> statistics,
                      const PlanOptions& options);

}  // namespace qfuse::calibrate
