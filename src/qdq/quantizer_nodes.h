// Reading QuantizeLinear (Q) and DequantizeLinear (DQ) nodes, which count the same in both of their domains.
#pragma once

#include "core/quant_params.h"
#include "ir/rewrite.h"

namespace qfuse::qdq {

bool is_quantize(const ir::Node& node);
bool is_dequantize(const ir::Node& node);

/// The DQ that produces `value`, or null.
const ir::Node* dequantize_of(const ir::Value* value);

/// The Q that is the only reader of `value`, or null.
const ir::Node* quantize_of(const ir::Value* value);

/// Empty unless the Q or DQ has constant, positive float32 scales, per tensor or per axis, and a known type.
std::optional<QuantParams> constant_params(const ir::Node& node);

/// The same, but also empty for a null node, several scales, or a type of other than 8 or 16 bits.
std::optional<QuantParams> tensor_params(const ir::Node* node);

/// The same for uint8 and int8 alone, which integer kernels take.
std::optional<QuantParams> activation_params(const ir::Node* node);

/// A bias is int32 at the scale of the sums that it is added to.
QuantParams bias_params(float input_scale, const QuantParams& weight);

/// Q(Relu(x)) -> Q(x), and the same for Clip. Exact: it applies only where Q saturates at the clamp's bounds.
ir::Outcome drop_redundant_clamp(const ir::Node& quantize);

/// Q(DQ(x)) -> x, where both have the same parameters. Exact.
ir::Outcome cancel_requantize(const ir::Node& quantize);

}  // namespace qfuse::qdq
