// The rewrites that ONNX Runtime makes before it looks for groups of DQ, op and Q, as far as they decide which groups
// it finds. They keep the graph's structure, types and scales true, but not its results: the model is for judging only.
#pragma once

#include "ir/rewrite.h"

namespace qfuse::targets::onnxruntime {

/// Folds constants, static shapes and Ifs with a constant condition, and infers the shapes that this reveals.
void resolve_constants(ir::Model& model);

/// Its basic level, which comes before any execution provider sees the graph.
void apply_basic_level(ir::Model& model);

/// What its CPU provider does next: it drops clamps that a Q makes redundant, and turns int8 pairs into uint8.
void prepare_for_cpu(ir::Model& model);

/// Add(MatMul(a, b), c) -> Gemm, through Reshapes where `a` has a static shape of another rank than 2.
ir::Outcome merge_matmul_add(const ir::Node& add);

/// A Gemm takes in the Transposes of its operands and, if it has no bias, a Sum or Transpose of its result.
ir::Outcome merge_into_gemm(const ir::Node& node);

/// Between a DQ and a Q, a Conv, ConvTranspose or Gemm has its float weight and bias quantized.
ir::Outcome quantize_float_operands(const ir::Node& layer);

}  // namespace qfuse::targets::onnxruntime
