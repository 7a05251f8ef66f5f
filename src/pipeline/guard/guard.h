// Fits and measures a model, and gives more precision to the layers that need it until the bar holds.
#pragma once

#include "calibrate/fit/fit.h"
#include "pipeline/guard/judge.h"
#include "pipeline/guard/remedies.h"

namespace qfuse::pipeline {

struct Trial {
  Recipe recipe;
  WeightNoise weight_noise;
  Verdict verdict;
};

/// What every trial needs.
struct Trials {
  const FloatModel& source;
  const Settings& settings;
  Survey& survey;
  const calibrate::ActivationOptions& activation_options;
  const calibrate::Fit* fit;  // null where weights are rounded to nearest
  const Judge& judge;

  /// The recipe with its activations' parameters.
  Recipe with_ranges(Recipe recipe, const qdq::Placement& placement) const;

  /// Chooses ranges, fits the weights, and measures the result.
  Trial run(const Recipe& recipe) const;
};

struct Guarded {
  Trial trial;
  std::vector<RelaxedNode> relaxed_nodes;
  Verdict unguarded;  // of the first trial, if others followed
};

/// Up to this SQNR, accuracy is worth a little time or size.
double comfortable_db(const FloatModel& source, const Settings& settings);

Guarded guard(const Trials& trials, Recipe start);

}  // namespace qfuse::pipeline
