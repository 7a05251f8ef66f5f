// Rewrites of DQ -> op -> Q groups that a file has no fused op for, so that they too run on bytes. They take
// 8-bit activations with one scale.
#pragma once

#include "core/quant_params.h"
#include "ir/rewrite.h"

namespace qfuse::runtime {

/// The value of a constant, or of a DQ of constants.
std::optional<Tensor> real_constant(const ir::Value& value);

/// ConvTranspose, Softmax, the layer, group and instance normalizations and linear Resize become integer ops, which
/// are within one step of the group. Pad runs on the bytes themselves, which is exact.
ir::Outcome fuse_private_group(const ir::Node& node);

/// A Conv of two DQs that fuse_group() has left, as when its output stays float -> ScaledConv, which sums on integers.
ir::Outcome scale_conv_sums(const ir::Node& conv);

/// Makes int8 of a weight of 2 or 4 bits whose layer has an 8-bit input, so that the integer kernels take it. Exact.
ir::Outcome widen_weight(const ir::Node& layer);

/// A node that looks `input` up in a table of `function` between the two quantizations. It has no outputs yet.
ir::NodeSpec table_node(const ir::Value* input, const QuantParams& from, const QuantParams& to,
                        FunctionRef<Tensor(const Tensor&)> function, ir::Patch& patch);

}  // namespace qfuse::runtime
