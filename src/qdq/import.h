// Rules that bring other tools' quantized models into one QDQ form. None changes a result by more than one step.
#pragma once

#include "ir/rewrite.h"

namespace qfuse::qdq {

/// A fused op of the op table -> Q(op(DQ(a), DQ(b), ...)): the inverse of fuse_group.
ir::Outcome unfuse(const ir::Node& node);

/// Data movement on what a Q gave -> Q(op(DQ(x))) with that Q's parameters. Exact.
ir::Outcome unfuse_movement(const ir::Node& node);

/// op(DQ(x)) -> DQ(op(x)), for data movement that no Q follows, so that the DQ meets the op that it can fuse with.
/// Exact.
ir::Outcome sink_dequantize(const ir::Node& node);

/// Lets a Q state its type by a zero point alone. ONNX Runtime does not fuse an int8 tensor without one, and cannot
/// load one that has an output_dtype as well.
ir::Outcome state_zero_point(const ir::Node& quantize);

/// Two Qs of one value with equal parameters -> one, since a producer fuses only with its sole reader. Exact.
void merge_quantizers(ir::Model& model);

/// Gives a node its own copy of a DQ that lies in a graph around it. Runtimes fuse within one graph only.
ir::Outcome localize_dequantize(const ir::Node& node);

}  // namespace qfuse::qdq
