// Exact rewrites of the nodes that QNN would leave to the CPU, fail to load, or compute wrongly.
#pragma once

#include "ir/rewrite.h"

namespace qfuse::targets::qnn {

/// For a float model, whose shapes may be free.
void restate_ops(ir::Model& model);

// These are for a quantized model with static shapes.

/// A nearest Resize -> a Gather for each axis that changes. Its indices are left to constant folding.
ir::Outcome gather_nearest_pixels(const ir::Node& resize);

/// Puts a Max(x, x) between a Gemm and a Reshape to five axes.
ir::Outcome separate_from_gemm(const ir::Node& reshape);

/// An AveragePool that rounds its size up -> one with padding that it does not count.
ir::Outcome pad_cut_windows(const ir::Node& pool);

/// The HTP drops the low byte of a 16-bit layer's sums, and two bytes with int16 weights. A Conv of which that would
/// leave little more than 8 bits gets float weights, and so runs in float16.
ir::Outcome float_for_coarse_sums(const ir::Node& conv);

/// Between a DQ and a Q, the provider takes a node for an integer one. This separates one that must stay float.
ir::Outcome keep_in_float(const ir::Node& node);

/// The Sum of one operand that keeps ONNX Runtime from merging two nodes -> Max(x, x), which QNN has.
ir::Outcome separate_by_max(const ir::Node& sum);

}  // namespace qfuse::targets::qnn
