// All that a job decides. With the float model, it gives the quantized one.
#pragma once

#include "calibrate/equalize/rescale.h"
#include "calibrate/weights.h"
#include "qdq/target.h"
#include "qfuse/quantize.h"

namespace qfuse::job {

struct Recipe {
  std::vector<calibrate::ScaledValue> equalization;
  qdq::Choices choices;
  qdq::ActivationPlan activations;
  qdq::WeightPlan weights;                    // a product that it lacks is rounded to nearest
  std::map<std::string, Shape> input_shapes;  // those that the data had, where the target needs them
};

/// The options with their defaults settled.
struct Settings : QuantizeOptions {
  Settings(const QuantizeOptions& options, bool has_data);

  const qdq::TargetSpec& runtime() const { return qdq::spec_of(target); }
  ElementType activation_type() const { return activations.value_or(runtime().activation_types[0]); }
  qdq::Placement place(const ir::Graph& graph, const qdq::Choices& choices = {}) const;

  /// Whether some nodes may have 8-bit activations, and others 16-bit ones.
  bool mixes_activations() const;

  bool per_channel() const;
  double bar_db() const { return min_sqnr.value_or(kDefaultBarDb); }

  double growth() const { return max_growth.value_or(mode == Mode::weights ? 0.07 : 0.25); }

  /// Options that are meant for another runtime or an older one rule out the ops of dynamic quantization.
  bool allows_dynamic() const;

  /// Whether any weight may have 4 bits or blocks, or any activation 16 bits.
  bool needs_opset_21() const;

  calibrate::WeightScheme scheme_for(const qdq::Product& product, const qdq::Choices& choices) const;

  /// Below this, a model's predictions usually change enough to notice.
  static constexpr double kDefaultBarDb = 20;
  static constexpr double kLeastDb = 10;
  /// The guard's aim lies this far above the bar, since it measures on few samples.
  static constexpr double kSpareDb = 2;
};

/// The noise-to-signal ratio at an SQNR.
inline double damage_at(double db) { return std::pow(10, -db / 10); }

}  // namespace qfuse::job
