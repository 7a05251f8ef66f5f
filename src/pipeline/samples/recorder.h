// Runs the float model on one sample, and takes down what the later steps need of it.
#pragma once

#include "calibrate/watcher.h"
#include "metrics/parts.h"
#include "pipeline/samples/store.h"

namespace qfuse::pipeline {

class Recorder {
 public:
  /// `inner` are the judged values that are no outputs. The `watches` see every run too.
  Recorder(const ir::Model& executable, std::span<const metrics::Part> parts,
           std::span<const metrics::Decision> decisions, std::span<const std::string> inner,
           std::vector<calibrate::Watch> watches, const calibrate::Engine& engine);
  Recorder(const Recorder&) = delete;
  Recorder& operator=(const Recorder&) = delete;

  /// The visit's inputs end with the model's decisions.
  Visit run(std::vector<Tensor> inputs);

  /// Of the last run.
  const std::vector<Tensor>& outputs() const { return outputs_; }
  const runtime::Executor& executor() const { return watcher_->executor(); }

 private:
  std::vector<double> powers_;
  std::vector<Tensor> decided_, inner_, outputs_;
  std::unique_ptr<calibrate::Watcher> watcher_;
};

}  // namespace qfuse::pipeline
