// The steps of a job, in their order. The survey, the equalization and the guard have headers of their own.
#pragma once

#include "pipeline/guard/guard.h"

namespace qfuse::pipeline {

/// A generative model has a few tokens whose activations are a thousand times the others'. No fixed range holds both,
/// so its layers start with a scale for each token.
bool starts_per_token(const FloatModel& source, const Settings& settings);

qdq::Choices drafted_choices(const FloatModel& source, const Settings& settings);

/// What follows from the graph and the options alone. The equalizer refers to the placement, so it stays where it is.
struct Draft {
  Draft(const FloatModel& source, const Settings& settings, std::span<const metrics::Part> judged);
  Draft(const Draft&) = delete;
  Draft& operator=(const Draft&) = delete;

  std::vector<calibrate::Watch> watches(const calibrate::Scene& scene) {
    return equalizer ? equalizer->watches(scene) : std::vector<calibrate::Watch>{};
  }

  std::vector<std::string> warnings;
  qdq::Choices choices;
  qdq::Placement placement;
  calibrate::ActivationOptions activation_options;
  std::optional<calibrate::Equalizer> equalizer;
};

/// The draft's choices, with forms that need no data where no sample came, and the data's shapes if the target needs
/// them.
Recipe first_recipe(const FloatModel& source, const Settings& settings, const Draft& draft, const Survey& survey);

/// Records what the float layers give, for GPTQ to aim at. Null for Effort::fast.
std::unique_ptr<calibrate::Fit> record_targets(const FloatModel& source, const Settings& settings, const Recipe& recipe,
                                               Survey& survey, calibrate::Spool& spool);

/// The chosen recipe, and the report of what was measured and relaxed. Its warnings follow the `earlier` ones.
Outcome summarize(const Trials& trials, Guarded guarded, std::vector<std::string> earlier);

/// The file and the plan that a recipe describes. `source` is equalized already.
QuantizeResult build(const FloatModel& source, const Settings& settings, Outcome outcome);

/// At most the bytes of the recipe's files, but for the weights of the layers and Gathers that are `left_out`.
std::uint64_t size_without(const FloatModel& source, const Settings& settings, Recipe recipe,
                           const std::set<std::string>& left_out);

}  // namespace qfuse::pipeline
