#pragma once

#include "runtime/operator.h"

namespace qfuse::runtime {

Operator deform_conv(Setup& setup);

}  // namespace qfuse::runtime
