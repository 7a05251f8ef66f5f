// ONNX Runtime's attention ops in standard ones, so that gradients pass through them, and the executor runs the forms
// that it has no kernel for. Files keep the fused ops.
#pragma once

#include "ir/ir.h"

namespace qfuse::prepare {

/// MultiHeadAttention, GroupQueryAttention and RotaryEmbedding from com.microsoft. Throws UnsupportedError for a node
/// with an input or attribute that the bodies do not follow.
void write_out_attention(ir::Model& model, FunctionRef<bool(const ir::Node&)> stays);

}  // namespace qfuse::prepare
