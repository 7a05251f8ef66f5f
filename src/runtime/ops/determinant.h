#pragma once

#include "runtime/operator.h"

namespace qfuse::runtime {

/// ONNX's Det.
void determinants(Call& call);

}  // namespace qfuse::runtime
