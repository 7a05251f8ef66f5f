// Rules that bring a float graph into the form that the quantizer and the runtimes expect. Each keeps the graph's
// results, up to float rounding where it folds arithmetic into weights.
#pragma once

#include "ir/rewrite.h"

namespace qfuse::ir {

/// Constant node -> constant value.
Outcome lift_constant(const Node& node);

/// Drops Identity, Dropout at inference, a Cast to the same type, a Sum of one, a Pad of nothing, and a Transpose that
/// moves nothing.
Outcome drop_no_op(const Node& node);

/// Conv, ConvTranspose or Gemm, then BatchNormalization or a per-channel Add or Mul -> new weights and bias.
Outcome fold_channel_affine(const Node& node);

/// Conv(Pad(x)) -> Conv(x) with more padding, where the Pad adds zeros around the image.
Outcome fold_pad_into_conv(const Node& conv);

/// Add(MatMul(x, W), b) -> Gemm(x, W, b), where x is a matrix.
Outcome fold_bias_into_gemm(const Node& add);

/// Gemm -> Gemm with alpha and beta of 1 and a vector bias. Any other addend moves to an Add.
Outcome normalize_gemm(const Node& gemm);

/// W x -> transpose(transpose(x) transpose(W)), for a MatMul or Gemm whose constant is on the left.
Outcome move_weight_to_the_right(const Node& layer);

/// MatMul(x, vector) -> Squeeze(MatMul(x, column)).
Outcome vector_weight_to_matrix(const Node& matmul);

/// CastLike -> Cast, where the type is known. A constant can then be folded through it.
Outcome resolve_cast_like(const Node& cast);

/// ReduceMean over all spatial axes -> GlobalAveragePool, which runtimes have an integer kernel for.
Outcome spatial_mean_to_pool(const Node& mean);

/// Drops dilations of all ones. With them, ONNX Runtime cannot load a quantized AveragePool.
Outcome drop_unit_dilations(const Node& pool);

inline constexpr Rule kTidyRules[] = {lift_constant,           drop_no_op,          fold_channel_affine,
                                      fold_pad_into_conv,      fold_bias_into_gemm, normalize_gemm,
                                      spatial_mean_to_pool,    drop_unit_dilations, move_weight_to_the_right,
                                      vector_weight_to_matrix, resolve_cast_like};

// These serve only some jobs.

/// Older exporters write HardSigmoid as clip(x + 3, 0, 6) / 6. In one op it is rounded once, and not three times.
/// Clip(x + k, 0, c) / c -> HardSigmoid(x), also where a Mul by another tensor comes before the division.
Outcome gather_hard_sigmoid(const Node& scaling);

/// Writes out the behaviour that an op had by default before an opset changed it.
/// For the executor, which reads every node by the newest defaults. The result may not suit the model's own opset.
void spell_out_old_defaults(Model& model);

}  // namespace qfuse::ir
