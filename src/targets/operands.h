// Reading Q and DQ nodes of every kind, also those that qfuse would neither write nor run, and the checks of a
// layer's operands that all targets share.
#pragma once

#include "ir/op_traits.h"
#include "qdq/quantizer_nodes.h"
#include "targets/report.h"

namespace qfuse::targets {

inline bool is_quantizer(const ir::Node& node) { return qdq::is_quantize(node) || qdq::is_dequantize(node); }

/// A Conv, ConvTranspose, Gemm or MatMul.
bool is_layer(const ir::Node& node);

/// An op of the qoperator format.
bool is_fused_op(const ir::Node& node);

/// An op of dynamic quantization, or one with a packed weight.
bool is_dynamic_or_packed_op(const ir::Node& node);

/// An op that the op table knows as data movement.
bool moves_data(const ir::Node& node);

/// These take a Q or a DQ.
ElementType integer_type(const ir::Node& quantizer);
bool is_per_tensor(const ir::Node& quantizer);
bool is_blocked(const ir::Node& quantizer);
/// Also true if the zero points come at run time.
bool has_offset(const ir::Node& quantizer);

/// The DQ of that input, if it lies in the node's own graph. Runtimes fuse within one graph only.
const ir::Node* dequantize_before(const ir::Node& node, std::size_t index);

/// The DQ that a runtime moves down to the value, past the ops that commute with it.
const ir::Node* dequantize_above(const ir::Value* value, bool (*commutes)(const ir::Node&));

/// Whether the weight's DQ has one scale, or one for each of the layer's output channels.
bool scales_outputs(const ir::Node& layer, const ir::Node& weight);

/// One group for each input channel and output channel.
bool is_depthwise(const ir::Node& conv, const Shape& weight);

/// Whether an int32 bias has the scale of the sums that it is added to. True if a scale is not known.
bool has_scale_of_sums(const ir::Node& bias, const ir::Node& input, const ir::Node& weight);

/// Why the layer is float, if the DQ of its input or its weight is null.
Verdict missing_operand(const ir::Node& layer, const ir::Node* input, const ir::Node* weight);

/// Whether the node is a Relu or Clip whose only reader is a Q that saturates at its bounds anyway.
bool is_redundant_clamp(const ir::Node& node);

/// Transpose(DQ(constant)) -> DQ(transposed constant), which every runtime does.
ir::Outcome fold_weight_transpose(const ir::Node& transpose);

/// For a layer, in float form or an integer op, that runs on such a kernel. Only a constant int8 weight is judged.
Verdict saturation(const ir::Node& layer, const Tensor* weight, Pairing pairing);

}  // namespace qfuse::targets
