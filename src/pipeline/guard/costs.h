// What more precision costs in time and size, and how much of it the options allow.
#pragma once

#include "pipeline/guard/remedies.h"
#include "pipeline/guard/selection.h"

namespace qfuse::pipeline {

/// A node's levels are its treatments.
constexpr std::size_t level_of(Treatment treatment) { return static_cast<std::size_t>(treatment); }

/// A null layer stands for an op without a weight.
class CostModel {
 public:
  explicit CostModel(const Evidence& evidence);

  Knob treatments(const qdq::Layer* layer) const;
  /// From 8 bits to 16.
  Knob wider_activations(const qdq::Layer* layer) const;
  /// From a narrow format to 8 bits.
  Knob wider_weights(const qdq::Layer& layer, ElementType type) const;

  /// With `cheap_only`, it allows no layer to leave the integer kernels.
  Cost budget(bool cheap_only) const;

 private:
  double work_of(const qdq::Layer& layer) const;
  double time_share(const qdq::Layer& layer, double count) const;
  double excluding_bytes(const qdq::Layer& layer) const;
  bool stays_float(const qdq::Layer& layer) const;
  bool is_on_integers(const qdq::Layer& layer) const;

  const Evidence& evidence_;
  const targets::Costs& times_;
  double total_work_ = 1;
  double total_bytes_ = 1;
};

}  // namespace qfuse::pipeline
