// Cuts large batches into small ones, which take less memory, and of which some can be held out.
#pragma once

#include "calibrate/watcher.h"

namespace qfuse::pipeline {

/// Axis 0 counts as a batch if its length is free, and a trial shows that a row gives the same alone.
class BatchCutter {
 public:
  /// Batches are cut as finely as it takes to give `pieces` soon. Their number is not known, as with a generator.
  BatchCutter(const ir::Model& executable, calibrate::Engine engine, std::size_t pieces)
      : model_(executable), engine_(std::move(engine)), pieces_(static_cast<std::int64_t>(pieces)) {}

  void for_each_piece(const std::vector<Tensor>& inputs, FunctionRef<void(std::vector<Tensor>)> visit);

 private:
  bool is_batched(const std::vector<Tensor>& inputs, std::size_t index) const;
  std::vector<Tensor> rows_of(std::vector<Tensor> inputs, const std::vector<std::int64_t>& rows) const;
  bool has_independent_rows(const std::vector<Tensor>& inputs, std::int64_t rows) const;

  const ir::Model& model_;
  calibrate::Engine engine_;
  std::int64_t pieces_;          // that are still wanted
  std::optional<bool> may_cut_;  // once it was tried
};

}  // namespace qfuse::pipeline
