// Carries out the rotation of layers' inputs. Its description needs nothing but the model, so a plan can store it.
#pragma once

#include "calibrate/equalize/rescale.h"

namespace qfuse::calibrate {

/// The size of the blocks, by the name of the layer.
using Rotations = std::map<std::string, std::int64_t>;

/// Layers of one graph that read one value share its new nodes. Throws InputError if the description does not fit.
Rescaled rotate(ir::Model& model, const Rotations& rotations);

}  // namespace qfuse::calibrate
