// Cuts the padding off sequences, so that it sets no range and takes no time.
#pragma once

#include "calibrate/watcher.h"

namespace qfuse::pipeline {

/// An input counts as a mask if its rows are ones and then zeros, its length is free, and a trial shows that the model
/// gives the same without the masked positions.
class Unpadder {
 public:
  Unpadder(const ir::Model& executable, calibrate::Engine engine) : model_(executable), engine_(std::move(engine)) {}

  std::vector<Tensor> operator()(std::vector<Tensor> inputs);

 private:
  bool gives_the_same(const std::vector<Tensor>& whole, const std::vector<Tensor>& cut) const;

  const ir::Model& model_;
  calibrate::Engine engine_;
  std::map<std::size_t, bool> is_mask_;  // by input, once it was tried
};

}  // namespace qfuse::pipeline
