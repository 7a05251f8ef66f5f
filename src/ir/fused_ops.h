// ONNX Runtime's optimizer saves fused ops of its own. Written out in standard ops, they can be quantized and run.
#pragma once

#include "ir/rewrite.h"

namespace qfuse::ir {

/// FusedConv, FusedGemm, FusedMatMul, Gelu, BiasGelu, FastGelu, QuickGelu and SkipLayerNormalization.
Outcome expand_fused_op(const Node& node);

/// The opset that the expansions of the graph's fused ops need.
std::int64_t opset_for_fused_ops(const Graph& graph);

/// For the ops that hide weights or a norm's scale: what can be quantized or equalized comes out, and the rest stays
/// fused.
///
/// - EmbedLayerNormalization -> Gathers, and a LayerNormalization of their sum.
/// - Attention without a past -> three layers, and a MultiHeadAttention.
/// - SkipSimplifiedLayerNormalization -> Add, and SimplifiedLayerNormalization.
Outcome open_fused_op(const Node& node);

/// The opset that open_fused_op() needs for the graph. 0 if it has nothing to do.
std::int64_t opset_for_opening(const Graph& graph);

}  // namespace qfuse::ir
