#pragma once

#include "pipeline/float_model.h"

namespace qfuse::pipeline {

inline constexpr char kCutShort[] =
    "The time limit cut the job short. With more time, the model may be more accurate or faster.";

/// About accuracy and speed, from the report's own figures.
void warn_of_measurements(QuantizeReport& report, const Settings& settings);

/// Offers the model as it was before the guard, if that is usable and much faster.
void warn_of_guard_cost(QuantizeReport& report, std::span<const JudgedPart> parts_before, double share_before);

/// For dynamic mode, if they do much of the work.
void warn_of_convolutions(QuantizeReport& report, const FloatModel& source);

/// About the finished model, and what its options cost.
void warn_of_form(QuantizeReport& report, const ir::Model& model, const Settings& settings);

}  // namespace qfuse::pipeline
