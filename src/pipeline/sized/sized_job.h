// The job for a size: activations stay float, and each weight gets the bits that its damage is worth.
#pragma once

#include "pipeline/float_model.h"
#include "pipeline/precedent.h"

namespace qfuse::pipeline {

/// `data` and `precedent` may be null. Throws InputError if the model cannot be that small.
QuantizeResult quantize_to_size(FloatModel& source, const Settings& settings, DataSource* data, Precedent* precedent);

/// What its files may take beyond Settings::max_size. Not above 0 if they fit.
double excess_bytes(const Model& model, const Settings& settings);

/// The size in bytes at which every weight that the job decides has about 4 bits.
double size_at_4_bits(FloatModel source, const Settings& settings);

}  // namespace qfuse::pipeline
