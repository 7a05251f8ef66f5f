// ONNX Runtime's optimizer saves fused ops of its own. Written out in standard ops, they can be quantized and run.
#pragma once

#include "ir/rewrite.h"

namespace qfuse::ir {

/// FusedConv, FusedGemm, FusedMatMul, Gelu, BiasGelu, FastGelu, QuickGelu and SkipLayerNormalization.
Outcome expand_fused_op(const Node& node);

/// The opset that the expansions of the graph's fused ops need.
std::int64_t opset_for_fused_ops(const Graph& graph);

}  // namespace qfuse::ir
