#pragma once

#include "runtime/operator.h"

namespace qfuse::runtime {

/// Every op that the executor has.
const std::vector<OpEntry>& all_ops();

/// Null if the executor lacks the op.
const OpEntry* find_op(const ir::Node& node);

/// Throws UnsupportedError for an op, attribute or output that is not implemented.
Operator create_operator(const ir::Node& node, const SubgraphFactory& subgraphs = {});

/// Runs one node on the scalar reference, so that the result is the same on every CPU.
std::vector<Tensor> evaluate(const ir::Node& node, std::span<const Tensor* const> inputs);

// One list per file in ops/.
std::span<const OpEntry> attention_ops();
std::span<const OpEntry> binary_ops();
std::span<const OpEntry> control_flow_ops();
std::span<const OpEntry> conv_ops();
std::span<const OpEntry> conv_transpose_ops();
std::span<const OpEntry> detection_ops();
std::span<const OpEntry> einsum_ops();
std::span<const OpEntry> gather_blocks_ops();
std::span<const OpEntry> grid_sample_ops();
std::span<const OpEntry> indexing_ops();
std::span<const OpEntry> integer_normalization_ops();
std::span<const OpEntry> matmul_ops();
std::span<const OpEntry> movement_ops();
std::span<const OpEntry> normalization_ops();
std::span<const OpEntry> packed_weights_ops();
std::span<const OpEntry> pool_ops();
std::span<const OpEntry> quantized_ops();
std::span<const OpEntry> random_ops();
std::span<const OpEntry> recurrent_ops();
std::span<const OpEntry> reduction_ops();
std::span<const OpEntry> resampling_ops();
std::span<const OpEntry> scaled_matmul_ops();
std::span<const OpEntry> sequence_ops();
std::span<const OpEntry> shape_ops();
std::span<const OpEntry> signal_ops();
std::span<const OpEntry> sorting_ops();
std::span<const OpEntry> unary_ops();
std::span<const OpEntry> window_extras_ops();

}  // namespace qfuse::runtime
