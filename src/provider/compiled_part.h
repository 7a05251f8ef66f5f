#pragma once

#include <atomic>

#include "provider/host.h"
#include "runtime/executor_pool.h"

namespace qfuse::provider {

/// A part of the host's graph, ready to run as one of its nodes, on its threads.
class CompiledPart : public OrtNodeComputeInfo {
 public:
  /// `fused` is the node that takes the part's place.
  CompiledPart(Ort::ConstGraph part, Ort::ConstNode fused, const std::string& isa);

 private:
  CompiledPart(const ir::Model& model, Ort::ConstNode fused, const std::string& isa);

  void run(Ort::KernelContext context);
  void run_on_host_threads(Ort::KernelContext context, runtime::Executor& executor, std::int64_t input_size,
                           FunctionRef<void()> job);

  runtime::ExecutorPool executors_;
  std::vector<std::size_t> inputs_, outputs_;  // the fused node's index for each of the model's
  /// The host does not tell how many threads a session has, so this is the most that a run has met. 0 before the first.
  std::atomic<int> threads_ = 0;
  std::atomic<std::int64_t> brief_size_ = -1;  // runs on inputs of up to so many elements have been brief
};

}  // namespace qfuse::provider
