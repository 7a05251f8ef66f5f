// Reverse-mode differentiation of a float model's main graph.
#pragma once

#include <unordered_set>

#include "calibrate/gradient/tape.h"
#include "core/allocation.h"

namespace qfuse::calibrate {

/// Where a backward pass starts.
struct Seed {
  std::string name;
  /// From the value's elements to its gradient.
  std::function<Tensor(const Tensor&)> gradient;
};

struct GradientWatch {
  std::string name;
  /// The names of the nodes through which the gradient is to come. Empty for all ways.
  std::set<std::string> readers;
  /// Gets the value and its gradient. Not called if no seed depends on the value.
  std::function<void(const Tensor&, const Tensor&)> see;
};

class Backward {
 public:
  /// Seeds and watches of values that are not float32, or not in the main graph, have no effect.
  Backward(const ir::Model& model, std::vector<Seed> seeds, std::vector<GradientWatch> watches, const Engine& engine);

  void run(std::span<const Tensor> inputs);

 private:
  static constexpr std::size_t kTapeMemory = std::size_t{128} << 20;

  std::vector<Watch> recorders();
  /// Gives the value's entry of the tape its values.
  const Tensor& recall(const ir::Value* value);
  void pull_back(const ir::Node& node);
  void add(Tensor& sum, Tensor gradient);
  void finish(const ir::Value* value);

  BlockReuse reuse_;
  const ir::Model& model_;
  std::vector<Seed> seeds_;
  std::vector<GradientWatch> watches_;
  std::unordered_multimap<const ir::Value*, std::size_t> watches_of_;
  std::unordered_set<const ir::Value*> wanted_;  // watched, or downstream of what is
  GradientTools tools_;
  Spool spool_{kTapeMemory};
  Tape tape_;
  std::unordered_map<const ir::Value*, Tensor> gradients_;
  std::vector<Tensor> partial_gradients_;  // of the watches that name their readers
  std::unique_ptr<Watcher> watcher_;
};

}  // namespace qfuse::calibrate
