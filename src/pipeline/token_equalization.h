// Equalizes matrix layers whose inputs have no fixed range, but a scale for each token or block. The channels of those
// inputs are scaled, and rotated where that pays.
#pragma once

#include "pipeline/precedent.h"
#include "pipeline/speed.h"

namespace qfuse::pipeline {

/// Decides from gradients, changes the model, and adds the inputs to `precedent`. Returns the values that are new or
/// changed.
calibrate::Rescaled equalize_tokens(FloatModel& source, const Settings& settings, Survey& survey, Recipe& recipe,
                                    Precedent& precedent);

/// For packed matrices: only scales.
void equalize_blocks(FloatModel& source, const Settings& settings, Survey& survey, Recipe& recipe,
                     Precedent& precedent);

/// Does to the model what the precedent did to the inputs of the same weights.
void equalize_tokens_like(const Precedent& precedent, FloatModel& source, const Settings& settings, Recipe& recipe);

}  // namespace qfuse::pipeline
