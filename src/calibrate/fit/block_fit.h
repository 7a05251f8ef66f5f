// Fits matrices in blocks, one after another and each on what the quantized ones before it give. The float model and
// the quantized one run side by side, a stretch at a time, so nothing is kept of the layers that are done.
#pragma once

#include "calibrate/fit/hessian.h"
#include "calibrate/fit/residual_adds.h"
#include "calibrate/fit/stepper.h"
#include "formats/blocked_weight.h"

namespace qfuse::calibrate {

/// Layers go by their names, are matrices of the main graph, and come in its order.
class BlockFit {
 public:
  using State = std::map<std::string, Tensor>;

  /// The float model must outlive it. `thorough` then also moves single weights while that lowers the error.
  BlockFit(const ir::Model& model, std::span<const Spooled> samples, Spool& spool, const Engine& engine, bool thorough);

  /// Takes down what the layer gets. Returns for each input the share of its rounding error that the fit will leave.
  /// `other_use` is empty, or says for each input what an error costs that nothing can take up, against the mean input.
  std::vector<float> observe(const std::string& layer, std::span<const float> other_use);

  /// Of the layer that was observed last.
  formats::PartedWeight fit(std::span<const formats::BlockPart> parts);

  /// Later layers get what these weights give.
  void replace(const std::string& layer, const formats::PartedWeight& weight);

  /// Whether the layer ends a residual block, after which the least is held.
  bool ends_block(const std::string& layer) const { return adds_.addend_of(layers_.at(layer)).has_value(); }

  /// Runs up to the layer, and returns all that is held there.
  State state_before(const std::string& layer);
  /// After the same layers were replaced as in the fit that gave it.
  void restore(const State& state);

 private:
  /// The value of that name in the quantized model.
  const ir::Value& twin_of(const ir::Value& value) const { return *quantized_.find_value(value.name()); }
  void fit_part(std::int64_t first, formats::BlockedWeight& part);

  kernels::Context context_;
  bool thorough_;
  std::size_t samples_;
  ir::Model quantized_;
  std::unordered_map<std::string, qdq::Layer> layers_;
  std::unordered_map<std::string, const ir::Node*> twins_;
  ResidualAdds adds_;
  Stepper float_run_, quantized_run_;

  const qdq::Layer* observed_ = nullptr;
  std::unique_ptr<Hessian> hessian_;
  bool is_plain_ = false;  // the Hessian serves any layer with that input
  std::vector<float> shares_;
  Matrix goal_;  // empty unless the layer mends a residual stream
};

}  // namespace qfuse::calibrate
