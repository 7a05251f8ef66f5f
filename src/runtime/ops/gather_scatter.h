// Ops that read or write the places that a tensor of indices names.
#pragma once

#include "runtime/operator.h"

namespace qfuse::runtime {

Operator gather_elements(Setup& setup);
Operator gather_nd(Setup& setup);
Operator scatter_elements(Setup& setup);
Operator scatter_nd(Setup& setup);
Operator tensor_scatter(Setup& setup);

}  // namespace qfuse::runtime
