#pragma once

#include "calibrate/fit/patches.h"
#include "calibrate/weights.h"

namespace qfuse::calibrate {

struct FittedProduct {
  qdq::ProductPlan plan;
  std::vector<double> noise;  // per output channel, the mean square that rounding the weights added
};

/// Chooses integer weights and a bias that bring the product close to the float outputs, on the inputs that it really
/// gets. Empty if there are no patches, or some are not finite. The patches are spent afterwards.
std::optional<FittedProduct> fit_product(kernels::Context& context, const qdq::Product& product, Patches& patches,
                                         WeightScheme scheme, bool thorough);

}  // namespace qfuse::calibrate
