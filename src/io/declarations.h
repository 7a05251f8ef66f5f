#pragma once

#include "ir/ir.h"

namespace qfuse::io {

/// A file keeps the shapes that it declared, symbols included. After this, it gets the value's own shape.
void forget_declared_shape(ir::Model& model, const ir::Value& value);

}  // namespace qfuse::io
