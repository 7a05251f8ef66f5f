// What the float model does on the data: the statistics of its tensors, and how much their errors matter.
#pragma once

#include "calibrate/activations.h"
#include "calibrate/equalize/equalize.h"
#include "calibrate/gradient/backward.h"
#include "calibrate/scene.h"
#include "calibrate/watcher.h"
#include "metrics/parts.h"
#include "pipeline/float_model.h"
#include "pipeline/samples/recorder.h"
#include "pipeline/samples/store.h"
#include "pipeline/samples/variants.h"

namespace qfuse::pipeline {

class Survey {
 public:
  /// It follows the changes that are made to `source`.
  Survey(const FloatModel& source, const Settings& settings, calibrate::Spool& spool);

  /// The one pass over all the data. It collects the placement's statistics, and serves `others` too.
  void read(DataSource& data, const qdq::Placement& placement, std::vector<calibrate::Watch> others);

  /// Runs the float model on kept samples, or those in `order`, for the statistics that the placement still lacks.
  /// The `others` see the first `watched` of them.
  void complete(const qdq::Placement& placement, std::vector<calibrate::Spooled> order = {},
                std::vector<calibrate::Watch> others = {}, std::size_t watched = 0);

  /// Measures the sensitivity of the placement's tensors, in place of any earlier result. With an equalizer, that is by
  /// channel wherever it may rescale them.
  void measure_sensitivity(const qdq::Placement& placement, const calibrate::Equalizer* equalizer = nullptr);

  /// Runs the most informative samples backwards.
  void watch_gradients(std::vector<calibrate::GradientWatch> watches,
                       policy::SampleBudget budget = policy::kGradientSamples);

  /// Drops the statistics of values that have changed.
  void forget(const std::set<std::string>& names);

  /// Of each channel of a value that has changed, over all the data. Its new statistics come from fewer samples, and
  /// take in those that lie beyond.
  void note_extremes(const std::string& name, std::vector<float> extremes) { extremes_[name] = std::move(extremes); }

  /// A copy that takes the kept samples, which end with the float model's decisions. It lacks the branches that no
  /// sample took.
  ir::Model as_run(const ir::Model& model) const;

  /// How many runs of the model take that many multiply-adds.
  double runs_for(double work) const { return work * static_cast<double>(runs_) / (total_work_ + 1); }
  /// The same, with no price on the elements.
  double runs_for_products(double work) const { return work * static_cast<double>(runs_) / (products_ + 1); }
  std::size_t affordable(policy::SampleBudget budget) const;
  /// As many of those samples as the time limit allows.
  std::size_t in_time(std::size_t count, policy::SampleBudget budget) const;
  bool has_time_for(double runs) const { return settings_.deadline.allows(runs * seconds_per_run_); }

  calibrate::Engine engine() const { return {settings_.run.isa, settings_.run.threads}; }
  /// The float model as it was before any equalization, up to the values that are judged.
  const ir::Model& reference() const { return reference_; }
  /// The shapes of its values on one sample.
  targets::Extents extents() const;
  const calibrate::Observations& observations() const { return observations_; }
  const SampleStore& samples() const { return samples_; }
  const std::vector<metrics::Part>& parts() const { return parts_; }
  const std::vector<metrics::Decision>& decisions() const { return decisions_; }
  /// The graph's outputs, and then the other values of the parts and the decisions. A kept sample's results are these.
  const std::vector<std::string>& judged() const { return judged_; }
  /// Of the sample that read() is running.
  const calibrate::Scene& scene() const { return scene_; }
  std::size_t samples_read() const { return samples_read_; }
  const std::vector<StateLoop>& loops() const { return variants_.loops(); }
  /// Whether the node is in a subgraph that no sample entered, or is a layer that got only empty tensors.
  bool missed(const ir::Node& node) const;
  /// For each input, the first shape that it had, and then another if there was one.
  const std::map<std::string, std::vector<Shape>>& input_shapes() const { return input_shapes_; }
  const std::vector<std::string>& warnings() const { return warnings_; }

 private:
  policy::SampleBudget lean(policy::SampleBudget budget) const;
  std::vector<calibrate::Watch> missing_statistics(const qdq::Placement& placement);
  std::vector<std::int64_t> take_labels(const Tensor& scores, const DataSource& data);
  void note_shapes(const std::vector<Tensor>& inputs);
  void read_samples(DataSource& data, const ir::Model& model, Recorder& recorder, bool may_skim);
  void add_variants(const ir::Model& model, Recorder& recorder);
  void warn_of_non_finite();

  const FloatModel& source_;
  const Settings& settings_;
  ir::Model reference_;
  std::vector<metrics::Decision> decisions_;
  std::vector<metrics::Part> parts_;
  std::vector<std::string> judged_;
  SampleStore samples_;
  Variants variants_;
  calibrate::Scene scene_;
  calibrate::Observations observations_;
  std::map<std::string, bool> was_fed_;  // by layer
  std::set<std::string> unreached_;
  std::map<std::string, std::vector<Shape>> input_shapes_;
  std::vector<double> total_powers_;
  std::size_t samples_read_ = 0;
  std::size_t runs_ = 0;  // a batch may take several
  std::size_t labels_taken_ = 0;
  std::map<std::string, std::vector<float>> extremes_;
  double seconds_per_run_ = 0;
  double products_ = 0;
  double total_work_ = 0;  // in multiply-adds, with a price on each observed element
  std::vector<std::string> warnings_;
};

}  // namespace qfuse::pipeline
