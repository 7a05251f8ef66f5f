#pragma once

#include "pipeline/float_model.h"

namespace qfuse::pipeline {

/// The file and the plan that a recipe describes. `source` is equalized already.
QuantizeResult build(const FloatModel& source, const Settings& settings, Outcome outcome);

}  // namespace qfuse::pipeline
