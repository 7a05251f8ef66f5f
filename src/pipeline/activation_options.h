#pragma once

#include "calibrate/activations.h"
#include "pipeline/recipe.h"

namespace qfuse::pipeline {

/// How the placement's ranges are to be chosen. Warns where the model's own quantizers overrule the settings.
calibrate::ActivationOptions activation_options(const ir::Model& model, const qdq::Placement& placement,
                                                const Settings& settings, std::vector<std::string>& warnings);

}  // namespace qfuse::pipeline
