#pragma once

#include "core/deadline.h"
#include "formats/weight_format.h"
#include "pipeline/guard/policy.h"
#include "targets/target.h"

namespace qfuse::pipeline {

/// The options with their defaults settled.
struct Settings : QuantizeOptions {
  Settings(const QuantizeOptions& options, bool has_data);

  Deadline deadline{time_limit};

  /// False for a plan or statistics that know a model only with its own ops: fused ones closed, and none rewritten for
  /// the target.
  bool restates_ops = true;
  /// The model is an encoder whose results a decoder generates from.
  bool feeds_generator = false;

  /// Of `max_size`, for one of the graphs that are loaded together.
  double share_of_size = 1;
  /// The options named no mode.
  bool chose_mode = false;
  /// The matrices become ONNX Runtime's ops for packed weights, each with the bits that it is worth.
  bool packs = false;

  /// With `packs` settled, and the mode that follows from it.
  Settings for_model(const Model& model) const;
  bool is_sized() const { return packs || max_size; }

  const targets::TargetSpec& runtime() const { return targets::spec_of(target); }
  ElementType activation_type() const { return activations.value_or(runtime().activation_types[0]); }
  qdq::Placement place(const ir::Graph& graph, const qdq::Choices& choices = {}) const;

  /// Whether some nodes may have 8-bit activations, and others 16-bit ones.
  bool mixes_activations() const;

  bool per_channel() const;
  double bar_db() const { return min_sqnr.value_or(policy::kDefaultBarDb); }

  double growth() const {
    return max_growth.value_or(mode == Mode::weights ? policy::kWeightOnlyGrowth : policy::kGrowth);
  }
  bool has_narrow_weights() const { return formats::number_format(weights).is_narrow(); }

  /// Options that are meant for another runtime or an older one rule out the ops of dynamic quantization.
  bool allows_dynamic() const;

  /// Whether the weights of nodes that compute in float are stored in a form that becomes float on loading.
  bool folds_weights() const { return runtime().folds_weights && format != Format::fake_quant; }
  /// Whether a job for a size may leave out the unused bits of int8 weights, which the runtime restores on loading.
  bool stores_odd_bits() const { return folds_weights() && !runtime().weights_only; }
  /// Whoever asks for weights alone wants them small in memory too, where a matrix can stay packed.
  bool folds(const qdq::Layer& layer) const {
    return layer.treatment == Treatment::relaxed && folds_weights() && (mode != Mode::weights || !layer.is_matrix());
  }
  /// Whether the target's timings may take nodes off the integers, and give the others its quickest forms.
  bool chooses_by_time() const { return runtime().timing && mode == Mode::calibrated && allows_dynamic(); }
  /// Whether any weight may be narrow or have blocks, or any activation 16 bits.
  bool needs_opset_21() const;

  /// The greatest that the target takes for so many inputs, up to what was asked for. 0 if it takes none.
  std::int64_t block_size_for(std::int64_t inputs, ElementType type) const;

  formats::WeightFormat weight_format(const qdq::Layer& layer, const qdq::Choices& choices) const;
};

}  // namespace qfuse::pipeline
