#pragma once

#include "api/job/recipe.h"

namespace qfuse::job {

/// About accuracy and speed, from the report's own figures.
void warn_of_measurements(QuantizeReport& report, const Settings& settings, double float_milliseconds);

/// About the finished model, and what its options cost.
void warn_of_form(QuantizeReport& report, const ir::Graph& graph, const Settings& settings);

}  // namespace qfuse::job
