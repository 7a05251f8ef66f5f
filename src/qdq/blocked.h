// The two forms of a layer with a blocked weight: behind a DQ, and packed into ONNX Runtime's MatMulNBits.
#pragma once

#include "formats/blocked_weight.h"
#include "ir/rewrite.h"

namespace qfuse::qdq {

/// Gives a MatMul or Gemm its weight as a blocked DQ. The model must have kFirstBlockedOpset. The node stays, but a
/// Gemm loses its transB, with which ONNX Runtime would dequantize the weight on every run.
void insert_blocked(ir::Model& model, const ir::Node& layer, const formats::BlockedWeight& weight);

/// Replaces a MatMul or Gemm without a factor_obstacle() by a MatMulNBits for each part.
void insert_packed(ir::Model& model, const ir::Node& layer, const formats::PartedWeight& parts);

/// MatMul or Gemm of a float input by a blocked DQ -> MatMulNBits. The weight's values are kept exactly.
ir::Outcome pack_weight(const ir::Node& layer);

/// The inverse, for a model that has kFirstBlockedOpset.
ir::Outcome unpack_weight(const ir::Node& node);

/// Gemm(x, DQ(w), transB = 1) -> Gemm(x, DQ(transposed w)) for a float input and an 8-bit weight, which ONNX Runtime
/// then multiplies without dequantizing. Exact.
ir::Outcome untranspose_weight(const ir::Node& gemm);

/// The operands of a blocked DQ. Codes are signed if the weight has no zero points.
struct BlockedOperands {
  Tensor integers;
  Tensor scales;
  std::optional<Tensor> zero_points;
};

/// `channel_axis` is 0 or 1. `bits` are those of the integers' type, and at least the weight's.
BlockedOperands blocked_operands(const formats::BlockedWeight& weight, std::size_t channel_axis, int bits);

}  // namespace qfuse::qdq
