// The executor's private rules for layers whose result is float. Each keeps the result up to float rounding.
#pragma once

#include "ir/rewrite.h"

namespace qfuse::runtime {

/// The inputs of a ScaledMatMul, which is MatMulInteger(left, weights) times any number of factors, plus a bias.
/// A left side of floats goes through DynamicQuantizeLinear first. With a least peak, each of its rows is also divided
/// by the greater of that and its largest magnitude, and the result is multiplied by the same.
namespace scaled {
enum Input : std::size_t { kLeft, kWeights, kLeftZeroPoint, kWeightZeroPoints, kBias, kLeastPeak, kFirstFactor };
}

/// The inputs of a BlockedMatMul, which is MatMul(left, DQ(weights)) plus a bias.
namespace blocked {
enum Input : std::size_t { kLeft, kWeights, kScales, kZeroPoints, kBias };
}

/// ReduceMax(Abs(x)) over the last axis -> RowPeaks(x).
ir::Outcome fuse_row_peaks(const ir::Node& reduction);

/// Mul(Cast(MatMulInteger), scales) -> ScaledMatMul, which then takes in further scales too.
ir::Outcome fuse_scales(const ir::Node& mul);

/// Moves a quantizer, per tensor or per token, into the ScaledMatMul that is its only reader.
ir::Outcome absorb_quantizer(const ir::Node& layer);

/// A quantizer per token with a fixed zero point, from the bounds of the rows to the Q -> RoundRows.
ir::Outcome fuse_row_rounding(const ir::Node& max);

/// MatMul or Gemm of floats by a DQ of a constant matrix -> BlockedMatMul, which keeps the weights at their size.
ir::Outcome keep_weights_packed(const ir::Node& layer);

/// A DQ of constants -> a constant, so that its readers pack it once. For those that no integer op has taken.
ir::Outcome fold_dequantize(const ir::Node& dequantize);

/// Add(layer, constant row) -> the layer with a bias.
ir::Outcome fuse_bias(const ir::Node& add);

}  // namespace qfuse::runtime
