// What follows from shapes that are known before the model runs.
#pragma once

#include "ir/rewrite.h"

namespace qfuse::ir {

/// Empty unless every dimension has a size.
std::optional<Shape> static_shape(const Value& value);

/// Shape or Size of a value with a static shape -> its result.
Outcome fold_known_shape(const Node& node);

/// Replaces each If on a constant by the branch that it takes, and says whether there was one. The Ifs inside such a
/// branch are left for the next call.
bool inline_constant_ifs(Model& model);

}  // namespace qfuse::ir
