// Static shapes, which some runtimes need.
#pragma once

#include "qfuse/quantize.h"

namespace qfuse {

/// Adds "image=1x3x224x224" to QuantizeOptions::input_shapes. Commas serve too, and the name may be left out.
void add_input_shape(std::string_view words, QuantizeOptions& options);

/// The model with these inputs' shapes fixed, and its arithmetic on shapes folded. See QuantizeOptions::input_shapes.
Model with_input_shapes(const Model& model, const std::map<std::string, Shape>& shapes);

}  // namespace qfuse
