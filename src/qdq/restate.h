// Other ways to write the same quantized graph, for the runtimes that need them.
#pragma once

#include "ir/rewrite.h"

namespace qfuse::qdq {

/// Q and DQ with the operands of the Q or DQ `like`, whose type is `type`.
const ir::Value* rounded(const ir::Value* real, const ir::Node& like, ElementType type, ir::Patch& patch);

/// A DQ of an int32 constant -> its floats. Exact.
ir::Outcome float_bias(const ir::Node& dequantize);

/// Whether it is the constant that a normalization adds.
bool is_norm_bias(const ir::Use& use);

/// The float bias of a normalization whose input and scale are quantized -> int32 behind a DQ.
ir::Outcome integer_norm_bias(const ir::Node& norm);

/// MatMul with a quantized matrix, and the Add of its bias -> Gemm on the rows, between two Reshapes with their own Q
/// and DQ. A Gemm may have a scale per channel and an int32 bias where a MatMul may not. Exact.
ir::Outcome matmul_to_gemm(const ir::Node& quantize);

/// Gives every Q and DQ of a single scale that has the type `from` the type `to`, of the other signedness, and moves
/// its zero point to match. Exact. Weights stay, and so does a Q whose integers reach more than Clips and DQs.
void shift_activations(ir::Model& model, ElementType from, ElementType to);

}  // namespace qfuse::qdq
