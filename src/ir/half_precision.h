// A float16 or bfloat16 model is quantized as a float32 one, since that is what runtimes fuse.
#pragma once

#include <set>

#include "ir/ir.h"

namespace qfuse::ir {

/// Makes everything inside the model float32. Its inputs and outputs keep their types, through Casts.
/// io::widen_declarations() does the same for sequences, whose types the IR does not model.
void widen_to_float32(Model& model);

/// The 16-bit type in which the model stores constants, if it does.
std::optional<ElementType> stored_half_type(const Model& model);

/// The names of the values that its nodes compute in float32, as a mixed model does where float16 would overflow.
std::set<std::string> float32_results(const Model& model);

/// The readers of a constant get a Cast of `narrow` in its place.
void store_behind_cast(Model& model, const Value& constant, Tensor narrow);

/// Stores each large float32 constant in `type` behind a Cast, where that loses nothing, so that what was not
/// quantized does not double in size.
void narrow_constants(Model& model, ElementType type);

}  // namespace qfuse::ir
