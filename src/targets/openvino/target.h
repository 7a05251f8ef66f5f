// OpenVINO's CPU plugin, which wants the inputs of layers rounded.
#pragma once

#include "targets/report.h"

namespace qfuse::targets::openvino {

extern const TargetSpec kSpec;

void check(ir::Model& model, Report& report);

}  // namespace qfuse::targets::openvino
