// Runs a model a stretch at a time on all samples, so that each layer can be changed once its inputs are known.
#pragma once

#include <unordered_set>

#include "calibrate/spool.h"
#include "calibrate/watcher.h"

namespace qfuse::calibrate {

class Stepper {
 public:
  using Visit = FunctionRef<void(std::size_t sample, const Tensor&)>;

  /// Between calls, the nodes that have not run yet may be edited.
  Stepper(const ir::Model& model, std::span<const Spooled> samples, Spool& spool, Engine engine);

  /// Runs what a value of the main graph still needs, and shows it for each sample. With an `image_rank`, which is the
  /// value's, it is shown channels-last, and other values of that rank stay so too, as the kernels have them.
  void compute(const ir::Value& value, Visit visit, std::size_t image_rank = 0);

  /// A value that was computed, and that a node has yet to read or that was the last one asked for. It is no image.
  Tensor stored(const ir::Value& value, std::size_t sample) const { return stored_.at(&value)[sample].get(); }

  /// All that it holds, by the sample's number and the value's name.
  std::map<std::string, Tensor> state() const;
  /// Goes on from the state() of a stepper on an equal model.
  void restore(const std::map<std::string, Tensor>& state);

 private:
  struct Stretch {
    std::vector<const ir::Node*> nodes;
    ir::Values inputs;
  };

  Stretch stretch_before(const ir::Value& value) const;
  void mark_done(const Stretch& stretch);
  bool is_awaited(const ir::Value& value) const;
  void run(const Stretch& stretch, const ir::Value& wanted, Visit visit, std::size_t image_rank);
  ir::Model model_of(const Stretch& stretch, const ir::Values& outputs) const;

  const ir::Model& model_;
  std::size_t samples_;
  Spool& spool_;
  Engine engine_;
  std::unordered_map<const ir::Value*, Spooled> stored_;           // a tensor per sample
  std::unordered_map<const ir::Value*, std::size_t> image_ranks_;  // of those that are stored channels-last
  std::unordered_set<const ir::Node*> done_;
  mutable std::unordered_map<const ir::Value*, std::size_t> waiting_use_;  // where is_awaited() last found one
};

}  // namespace qfuse::calibrate
