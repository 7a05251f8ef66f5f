// qfuse's own kernels, in its executor or as a plugin of ONNX Runtime.
#pragma once

#include "targets/report.h"

namespace qfuse::targets::plugin {

extern const TargetSpec kSpec;

void check(ir::Model& model, Report& report);

}  // namespace qfuse::targets::plugin
