// Fits and measures a model, and gives more precision to the layers that need it until the bar holds.
#pragma once

#include "calibrate/fit/fit.h"
#include "pipeline/guard/judge.h"
#include "pipeline/guard/remedies.h"
#include "pipeline/speed.h"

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
  calibrate::Fit* fit;  // null where weights are rounded to nearest
  const Judge& judge;
  const SpeedModel& speed;
  mutable double seconds = 0;  // of the last one

  /// Of that many more trials, those that the time limit allows.
  std::size_t in_time(std::size_t count) const { return settings.deadline.most(count, seconds); }

  /// The recipe with its activations' parameters.
  Recipe with_ranges(Recipe recipe, const qdq::Placement& placement) const;

  /// Chooses ranges, fits the weights, and measures the result.
  Trial run(const Recipe& recipe) const;
};

struct Guarded {
  Trial trial;
  std::vector<RelaxedNode> relaxed_nodes;
  Verdict unguarded;  // of the first trial
};

/// Up to this SQNR, accuracy is worth a little time or size.
double comfortable_db(const FloatModel& source, const Settings& settings);

/// Gives the weights that belong to no layer more precision, if they alone leave too little to the layers. No gradient
/// tells their damage, so it is measured.
void guard_other_weights(const Trials& trials, Guarded& guarded);

/// Goes on from the choices in `guarded`.
void guard(const Trials& trials, Guarded& guarded);

}  // namespace qfuse::pipeline
