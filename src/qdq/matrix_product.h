// What the rewrites that take a MatMul or Gemm apart have in common.
#pragma once

#include "ir/patch.h"

namespace qfuse::qdq {

inline bool is_matrix_product(const ir::Node& node) { return node.is("MatMul") || node.is("Gemm"); }

/// The axis of the weight matrix along which its output channels lie.
inline std::size_t channel_axis(const ir::Node& layer) { return layer.integer("transB", 0) != 0 ? 0 : 1; }

/// Why the layer is more than `input * weight + addend`, or null. Tidying folds such factors into the constants.
const char* factor_obstacle(const ir::Node& layer);

/// The layer's input, with the axis that is summed over last.
const ir::Value* left_operand(const ir::Node& layer, ir::Patch& patch);

/// Lets `sums`, plus `addend` if there is one, take over the layer's output.
void finish_layer(const ir::Node& layer, ir::NodeSpec sums, const ir::Value* addend, ir::Patch& patch);

}  // namespace qfuse::qdq
