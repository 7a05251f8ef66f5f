#pragma once

#include "qdq/plan.h"

namespace qfuse::calibrate {

struct WeightScheme {
  ElementType type = ElementType::int8;  // int8 is symmetric and obeys the pair rule; uint8 is asymmetric
  bool per_channel = true;
};

/// Rounds the weight to nearest, and the bias to int32 at the input's scale times the weight's. A channel's scale
/// is the finest at which its weights fit their type, no pair can saturate, and the bias fits.
qdq::ProductPlan quantize_product(const qdq::Product& product, float input_scale, WeightScheme scheme);

}  // namespace qfuse::calibrate
