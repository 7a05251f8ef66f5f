// The part of a comparison that looks inside the candidates, on the first samples only.
#pragma once

#include "harness/layer_study.h"
#include "harness/saturation.h"

namespace qfuse::harness {

/// A repeatable() copy, in which a node without a name has its first output's. Folding and fusion then keep that.
Model comparable(const Model& model);

/// One candidate's layers and saturation. A study that the model defeats ends with a warning, since the figures for
/// the outputs still hold.
class CandidateStudies {
 public:
  /// The reference as the studies run it. It is made on first use, and the candidates share it.
  using SharedReference = std::optional<Interpreter>;

  CandidateStudies(const Model& reference, SharedReference& shared, const Model& candidate,
                   const CompareOptions& options);

  /// All in the order of the reference's inputs and outputs.
  void add(const std::vector<Tensor>& inputs, std::span<const Tensor> expected, std::span<const Tensor> found);

  void finish(Comparison& comparison);

 private:
  template <class Study, class Action>
  void attempt(std::optional<Study>& study, Action action);

  std::optional<LayerStudy> layers_;
  std::optional<SaturationStudy> saturation_;
  std::size_t samples_left_;
  std::vector<std::string> warnings_;
};

}  // namespace qfuse::harness
