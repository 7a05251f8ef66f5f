#pragma once

#include "pipeline/sized/matrices.h"

namespace qfuse::pipeline {

/// Gives the matrices forms that take `bytes` together, and puts those into the recipe's choices. With a survey, it
/// goes by their measured sensitivity and, unless the effort is fast, fits their integers. Returns how many of them an
/// interrupted job had finished.
std::size_t pack_matrices(const FloatModel& source, const Settings& settings, std::span<SizedMatrix> matrices,
                          double bytes, Survey* survey, calibrate::Spool& spool, Recipe& recipe);

}  // namespace qfuse::pipeline
