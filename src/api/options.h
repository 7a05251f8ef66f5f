// Checks that throw for a wrong option before any work is done.
#pragma once

#include "qfuse/quantize.h"

namespace qfuse {

void check(const RunOptions& options);
void check(const QuantizeOptions& options);

}  // namespace qfuse
