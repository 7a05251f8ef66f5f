// All that a job decides. With the float model, it gives the quantized one.
#pragma once

#include "calibrate/equalize/rotate.h"
#include "pipeline/settings.h"
#include "qdq/plan.h"

namespace qfuse::pipeline {

struct Recipe {
  std::vector<calibrate::ScaledValue> equalization;
  qdq::Choices choices;
  qdq::ActivationPlan activations;
  qdq::WeightPlan weights;                    // a layer that it lacks is rounded to nearest
  std::map<std::string, Shape> input_shapes;  // those that the data had, where the target needs them
  bool quick_forms = false;                   // the file gets TargetSpec::use_quick_forms
  calibrate::Rotations rotations;             // they follow the equalization

  /// For a new trial, which chooses ranges and fits weights again.
  Recipe without_numbers() const { return {equalization, choices, {}, {}, input_shapes, quick_forms, rotations}; }
};

struct Outcome {
  Recipe recipe;
  QuantizeReport report;  // with what was measured and relaxed, and the warnings about that
};

}  // namespace qfuse::pipeline
