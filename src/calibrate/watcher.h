// Runs a float model and shows chosen values to those who collect statistics.
#pragma once

#include "runtime/executor.h"

namespace qfuse::calibrate {

struct Engine {
  std::string isa = "auto";
  int threads = 1;
  bool transforms_floats = true;  // see ExecutorOptions
};

struct Watch {
  std::string name;
  /// Empty if the order of the elements does not matter. Otherwise the axis that this many axes follow is moved to
  /// the end: 0 shows the value as the model has it, and 2 shows an image channels-last, which costs nothing.
  std::optional<std::size_t> trailing_axes;
  /// The tensor is valid only during the call.
  std::function<void(const kernels::Context&, const Tensor&)> see;
};

class Watcher {
 public:
  Watcher(const ir::Model& model, std::vector<Watch> watches, const Engine& engine);

  std::vector<Tensor> run(std::span<const Tensor> inputs) { return executor_->run(inputs); }
  const runtime::Executor& executor() const { return *executor_; }

 private:
  std::vector<Watch> watches_;
  std::unique_ptr<runtime::Executor> executor_;
};

}  // namespace qfuse::calibrate
