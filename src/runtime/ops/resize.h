#pragma once

#include "runtime/operator.h"

namespace qfuse::runtime {

/// Takes the 16-bit float types as they are.
Operator resize(Setup& setup);

}  // namespace qfuse::runtime
