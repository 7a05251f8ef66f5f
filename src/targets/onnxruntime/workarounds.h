// Patterns that ONNX Runtime mishandles. To separate two nodes, a Sum of one operand goes between them, which changes
// no value.
#pragma once

#include "ir/rewrite.h"

namespace qfuse::targets::onnxruntime {

/// ONNX Runtime fuses any AveragePool between a DQ and a Q, even one that its integer kernel cannot load or gets wrong.
ir::Outcome separate_float_pool(const ir::Node& pool);

/// ONNX Runtime drops a Relu or Clip before a Q whose zero point it does not understand.
ir::Outcome separate_float8_clamp(const ir::Node& quantize);

/// Between a DQ and a Q, ONNX Runtime quantizes a layer's float weight by itself, with one scale and no regard for
/// saturation.
ir::Outcome separate_float_weight(const ir::Node& layer);

/// ONNX Runtime takes a Relu or Clip after a layer for part of that layer's group, and then leaves the layer in float
/// if no Q follows.
ir::Outcome separate_float_clamp(const ir::Node& clamp);

/// Before it fuses, ONNX Runtime merges a layer that has no bias with an Add, Sum or Transpose of its float result,
/// into a Gemm that has no integer form.
ir::Outcome separate_float_result(const ir::Node& reader);

/// ONNX Runtime merges a layer of a float input and a quantized weight with an Add of a matrix, into a Gemm for which
/// it dequantizes the weight on every run. It does that too for such a layer before a Relu or Clip.
ir::Outcome separate_weight_only_result(const ir::Node& reader);

/// From opset 21 on, ONNX Runtime cannot load the Q that it adds itself after an op that moves dequantized int8 values.
/// It also puts such a Reshape before a MatMul on several axes whose result goes to an Add.
ir::Outcome separate_signed_movement(const ir::Node& node);

/// ONNX Runtime crashes when it adds a Q after an op that moves dequantized values, if a subgraph reads the result.
ir::Outcome separate_captured_movement(const ir::Node& node);

/// ONNX Runtime takes a Gemm with a 16-bit input for a weight-only one, and rounds that input to 8 bits. A weight that
/// is stored transposed breaks the pattern.
ir::Outcome transpose_wide_gemm(const ir::Node& gemm);

/// ONNX Runtime fuses a layer whose input or result has a scale for each index of an axis, and then cannot run it.
ir::Outcome separate_per_axis_activation(const ir::Node& node);

/// ONNX Runtime cannot load a subgraph in which the weight of a layer that it takes for weight-only comes from a graph
/// around it. A Transpose that moves nothing, which it folds into a constant of the subgraph, stands between. Tidying
/// would drop it.
void localize_weights(ir::Model& model);

/// ONNX Runtime moves images to channels-last from a quantized Conv onwards, even through a cubic Resize or an op that
/// ir::lists_axes(), which then fail. A Flatten and a Reshape before such an op stop that. Exact.
void keep_channels_first(ir::Model& model, bool static_shapes);

}  // namespace qfuse::targets::onnxruntime
