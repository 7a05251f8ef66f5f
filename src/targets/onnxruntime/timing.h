// Follows a graph through the layouts, fusions and kernels of ONNX Runtime's CPU provider.
#pragma once

#include <string_view>

#include "targets/timing.h"

namespace qfuse::targets::onnxruntime {

Timing timing_of(const TimedGraph& timed, std::string_view isa);

}  // namespace qfuse::targets::onnxruntime
