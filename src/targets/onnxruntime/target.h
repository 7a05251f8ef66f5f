// ONNX Runtime's CPU provider, which fuses each group of DQ, op and Q.
#pragma once

#include "targets/report.h"

namespace qfuse::targets::onnxruntime {

extern const TargetSpec kSpec;

void check(ir::Model& model, Report& report);

}  // namespace qfuse::targets::onnxruntime
