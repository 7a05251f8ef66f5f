#pragma once

#include "ir/ir.h"

namespace qfuse::io {

/// The nodes that cannot take the shapes which follow from the model's inputs, according to ONNX's inference. Shapes
/// that the file declares for other values play no part.
std::vector<const ir::Node*> find_misfits(const ir::Model& model);

}  // namespace qfuse::io
