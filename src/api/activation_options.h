#pragma once

#include "api/job/recipe.h"
#include "calibrate/activations.h"

namespace qfuse {

/// How the placement's ranges are to be chosen. Warns where the model's own quantizers overrule the settings.
calibrate::ActivationOptions activation_options(const ir::Model& model, const qdq::Placement& placement,
                                                const job::Settings& settings, std::vector<std::string>& warnings);

}  // namespace qfuse
