// Equalizes a generative model, whose layers have a scale for each token: their inputs' channels are scaled, and
// rotated where that pays.
#pragma once

#include "pipeline/precedent.h"
#include "pipeline/speed.h"

namespace qfuse::pipeline {

/// Decides from gradients, changes the model, and adds the inputs to `precedent`. Returns the values that are new or
/// changed.
calibrate::Rescaled equalize_tokens(FloatModel& source, const Settings& settings, Survey& survey, Recipe& recipe,
                                    Precedent& precedent);

/// Does to the model what the precedent did to the inputs of the same weights.
void equalize_tokens_like(const Precedent& precedent, FloatModel& source, const Settings& settings, Recipe& recipe);

}  // namespace qfuse::pipeline
