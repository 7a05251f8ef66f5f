#pragma once

#include "runtime/operator.h"

namespace qfuse::runtime {

/// Every op that the executor has.
const std::vector<OpEntry>& all_ops();

/// Null if the executor lacks the op.
const OpEntry* find_op(const ir::Node& node);

/// Throws UnsupportedError for an op, attribute or output that is not implemented.
Operator create_operator(const ir::Node& node, const SubgraphFactory& subgraphs = {}, KeptByNode* shared = nullptr);

/// Runs one node on the scalar reference, so that the result is the same on every CPU.
std::vector<Tensor> evaluate(const ir::Node& node, std::span<const Tensor* const> inputs);

// Each of these files in ops/ lists its ops in a function, such as unary_ops().
// clang-format off
#define QFUSE_OP_FAMILIES(X) \
  X(attention) X(binary) X(chain) X(control_flow) X(conv) X(conv_transpose) X(deform_conv) X(detection) \
  X(determinant) X(einsum) X(gather_blocks) X(gather_scatter) X(grid_sample) X(group_query_attention) X(indexing) \
  X(integer_normalization) X(integer_resize) X(matmul) X(movement) X(normalization) X(packed_weights) X(pad) X(pool) \
  X(quantized) X(random) X(recurrent) X(reduction) X(resize) X(rotary) X(scaled_matmul) X(sequence) X(shape) \
  X(signal) X(sorting) X(unary) X(window_extras)
// clang-format on

#define QFUSE_DECLARE_FAMILY(family) std::span<const OpEntry> family##_ops();
QFUSE_OP_FAMILIES(QFUSE_DECLARE_FAMILY)
#undef QFUSE_DECLARE_FAMILY

}  // namespace qfuse::runtime
