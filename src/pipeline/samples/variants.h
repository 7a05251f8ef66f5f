// Inputs that a model will meet in use, and that the samples may lack: louder, quieter and longer ones, and those of a
// stream whose state is its own. They are made from the samples, and then calibrated on and judged like them.
#pragma once

#include "calibrate/watcher.h"
#include "pipeline/samples/store.h"

namespace qfuse::pipeline {

/// An output that the caller of a streaming model gives back as an input of the next run.
struct StateLoop {
  std::size_t input;
  std::size_t output;
};

/// Where the shapes still agree. `outputs` may be empty, before the first run.
void feed_back(std::span<const StateLoop> loops, const std::vector<Tensor>& outputs, std::vector<Tensor>& inputs);

/// As in "on inputs 10 dB louder".
std::string description_of(Condition condition);

class Variants {
 public:
  Variants() = default;

  /// Finds out from the samples what kind of thing each input is.
  Variants(const ir::Model& executable, const calibrate::Engine& engine, const SampleStore::Samples& samples,
           bool may_lengthen);

  const std::vector<StateLoop>& loops() const { return loops_; }

  /// Those that apply to the model.
  std::vector<Condition> conditions() const;

  /// The graph's inputs for a stored sample, but for the state.
  std::vector<Tensor> inputs_for(Condition condition, const StoredSample& sample) const;

 private:
  std::size_t input_count_ = 0;
  std::vector<StateLoop> loops_;
  std::vector<std::size_t> signals_;            // the inputs whose level is a matter of chance
  std::map<std::size_t, std::size_t> lengths_;  // the free axis of each input that has one
};

}  // namespace qfuse::pipeline
