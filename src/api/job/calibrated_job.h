// A job with data: survey, equalize, fit, measure, and relax until the bar holds.
#pragma once

#include "api/job/float_model.h"

namespace qfuse::job {

struct Outcome {
  Recipe recipe;
  QuantizeReport report;  // with what was measured and relaxed, and the warnings about that
};

/// Equalizes `source` as the recipe says. `original` is what the user gave.
Outcome calibrate_job(FloatModel& source, const Model& original, DataSource& data, const Settings& settings);

}  // namespace qfuse::job
