#pragma once

#include "calibrate/fit/patches.h"
#include "calibrate/weights.h"

namespace qfuse::calibrate {

/// How many patches a fit takes, and how far it searches.
enum class Care {
  quick,     // enough for 8-bit weights, whose error is mostly that of the layers before
  close,     // for fewer bits, which gain from longer stretches, and for small models
  thorough,  // also moves single weights, and tries other steps
};

struct FittedLayer {
  qdq::LayerPlan plan;
  std::vector<double> noise;  // per output channel, the mean square that rounding the weights added
};

/// Chooses integer weights and a bias that bring the layer close to the float outputs, on the inputs that it really
/// gets. Empty if there are no patches, if some are not finite, or if rounding to nearest does better on the `checks`.
/// Both sets are spent afterwards.
std::optional<FittedLayer> fit_layer(kernels::Context& context, const qdq::Layer& layer, Patches& patches,
                                     Patches& checks, formats::WeightFormat format, Care care);

}  // namespace qfuse::calibrate
