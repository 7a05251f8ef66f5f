#pragma once

#include "runtime/operator.h"

namespace qfuse::runtime {

/// Linear Resize on bytes. Its inputs are Resize's four, then the scale and zero point of the input and the output.
Operator qlinear_resize(Setup& setup);

}  // namespace qfuse::runtime
