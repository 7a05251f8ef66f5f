// TensorRT, which takes symmetric int8 or float8 before each layer, and float biases.
#pragma once

#include "targets/report.h"

namespace qfuse::targets::tensorrt {

extern const TargetSpec kSpec;

/// Why the parser refuses the node, or null.
const char* obstacle(const ir::Node& node);

void check(ir::Model& model, Report& report);

}  // namespace qfuse::targets::tensorrt
