// Qualcomm's NPU behind ONNX Runtime's QNN provider. It has no floats, so each op reads and writes integers of one
// type.
#pragma once

#include "targets/report.h"

namespace qfuse::targets::qnn {

extern const TargetSpec kSpec;

/// For the ops beside the op table's data movement: whether input and output must have equal parameters.
bool needs_equal_params(const ir::Node& node);

/// The only output parameters that it takes for the op, if there are such.
std::optional<QuantParams> fixed_params_for(const ir::Node& node, ElementType type);

/// Each node is a rounding, so this makes one op of a LayerNorm or Gelu that is written out, as far as the opset has
/// them, and Mul and Add of a BatchNormalization, and softens masks.
void prepare(ir::Model& model);

qdq::Placement place(const ir::Graph& graph, const qdq::PlacementOptions& options, const qdq::Choices& choices);

void check(ir::Model& model, Report& report);

}  // namespace qfuse::targets::qnn
