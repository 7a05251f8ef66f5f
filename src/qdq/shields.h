// Patterns that ONNX Runtime mishandles. A Sum of one operand changes no value, and breaks the pattern.
#pragma once

#include "graph/rewrite.h"

namespace qfuse::qdq {

/// It fuses any AveragePool between a DQ and a Q, even one that its integer kernel cannot load or gets wrong.
ir::Outcome shield_float_pool(const ir::Node& pool);

/// Between a DQ and a Q, it quantizes a product's float weight by itself, with one scale and no regard for saturation.
ir::Outcome shield_float_weight(const ir::Node& product);

/// It takes a Relu or Clip after a product for part of that product's group, and then leaves the product in float
/// if no Q follows.
ir::Outcome shield_float_clamp(const ir::Node& clamp);

/// Before it fuses, it merges a product that has no bias with an Add, Sum or Transpose of its float result, into a
/// Gemm that has no integer form.
ir::Outcome shield_float_result(const ir::Node& reader);

/// It merges a product of a float input and a quantized weight with an Add of a matrix, into a Gemm for which it
/// dequantizes the weight on every run.
ir::Outcome shield_weight_only_result(const ir::Node& add);

/// From opset 21 on, it cannot load the Q that it adds itself after an op that moves dequantized int8 values. It also
/// puts such a Reshape before a MatMul on several axes whose result goes to an Add.
ir::Outcome shield_signed_movement(const ir::Node& node);

/// It crashes when it adds a Q after an op that moves dequantized values, if a subgraph reads the result.
ir::Outcome shield_captured_movement(const ir::Node& node);

/// It takes a Gemm with a 16-bit input for a weight-only one, and rounds that input to 8 bits. A weight that is stored
/// transposed breaks the pattern.
ir::Outcome shield_wide_gemm(const ir::Node& gemm);

/// It fuses a product whose input or result has a scale for each index of an axis, and then cannot run it.
ir::Outcome shield_per_axis_activation(const ir::Node& node);

/// It cannot load a subgraph in which the weight of a product that it takes for weight-only comes from a graph around
/// it. A Transpose that moves nothing, which it folds into a constant of the subgraph, stands between. Tidying would
/// drop it.
void shield_outer_weights(ir::Model& model);

}  // namespace qfuse::qdq
