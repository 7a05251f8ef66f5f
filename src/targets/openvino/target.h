// OpenVINO's CPU plugin, which wants the inputs of layers rounded.
#pragma once

#include "targets/report.h"

namespace qfuse::targets::openvino {

extern const TargetSpec kSpec;

/// Why a standard node fails to load there, or comes out wrong, or null.
const char* obstacle(const ir::Node& node);

void check(ir::Model& model, Report& report);

}  // namespace qfuse::targets::openvino
