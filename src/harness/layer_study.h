// Measures each layer's error, and the damage that it does at the model's outputs.
//
// A tensor's own SQNR says little about that damage: attention scores beside a mask of -1e38 keep 100 dB and lose
// everything. So each layer's result is put into the float model, which then runs on to its outputs.
#pragma once

#include "harness/layers.h"
#include "metrics/deviation.h"
#include "qfuse/compare.h"

namespace qfuse::harness {

class LayerStudy {
 public:
  /// Several studies may share `reference`. The candidate has its inputs and outputs, in the same order.
  LayerStudy(Interpreter& reference, ir::Model candidate, const CompareOptions& options);

  /// It holds back the first few samples, to match tensors on.
  void add(const std::vector<Tensor>& inputs);

  /// Fills in the layers and the advice. The comparison has the candidate's node times already.
  void finish(Comparison& comparison);

 private:
  struct Totals {
    metrics::Deviation local, accumulated;
    metrics::OutputDeviation weights_alone, rounding_alone;
    std::vector<std::uint64_t> histogram;
    std::uint64_t clipped = 0;
    const Totals* traced_instead = nullptr;  // a neighbour, where there are too many layers to trace

    double noise() const;
  };

  /// What has gone into tracing damage.
  struct Effort {
    std::size_t samples = 0;
    double work = 0;

    bool allows_another(double work_allowed) const;
  };

  /// One sample's values: the reference's, and what each of the candidate's nodes makes of exact inputs.
  struct Pass {
    Trace reference, exact, own;
  };

  void match();
  void measure(const std::vector<Tensor>& inputs);
  void run_on_exact_inputs(const std::vector<Tensor>& inputs, Pass& pass);
  Tensor local_result(const Layer& layer, const Pass& pass);
  void choose_traced();
  void trace_damage(const Pass& pass);
  void measure_damage(const Pass& pass, std::span<const std::size_t> chosen, Effort& effort);
  LayerError describe(const Layer& layer, const Totals& totals);

  Interpreter& reference_;
  Simulation candidate_;
  std::optional<std::size_t> wanted_damage_samples_;
  Progress progress_;

  std::vector<std::vector<Tensor>> held_;
  std::size_t samples_to_hold_ = 0;
  bool matched_ = false;
  Links links_;
  std::vector<Layer> layers_;
  std::vector<Totals> totals_;
  std::vector<std::size_t> traced_;
  std::size_t samples_ = 0;
  Effort on_all_, on_worst_;
};

}  // namespace qfuse::harness
