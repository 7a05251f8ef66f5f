// TensorRT, which takes symmetric int8 before each layer, and float biases.
#pragma once

#include "targets/report.h"

namespace qfuse::targets::tensorrt {

extern const TargetSpec kSpec;

/// In any precision.
bool has_op(const ir::Node& node);

void check(ir::Model& model, Report& report);

}  // namespace qfuse::targets::tensorrt
