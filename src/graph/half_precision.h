// A float16 or bfloat16 model is quantized as a float32 one, since that is what runtimes fuse.
#pragma once

#include "graph/ir.h"

namespace qfuse::ir {

/// Makes everything inside the model float32. Its inputs and outputs keep their types, through Casts.
/// Returns the 16-bit type that its constants had, if they had one.
std::optional<ElementType> widen_to_float32(Model& model);

/// Stores each large float32 constant in `type` behind a Cast, where that loses nothing, so that what was not
/// quantized does not double in size.
void narrow_constants(Model& model, ElementType type);

}  // namespace qfuse::ir
