// Checks that throw for a wrong option before any work is done.
#pragma once

#include "qfuse/quantize.h"

namespace qfuse::options {

void check(const RunOptions& options);

/// The name of one that is set, or null.
const char* option_that_needs_data(const QuantizeOptions& options);

/// The mode must be settled.
void check(const QuantizeOptions& options, bool has_data);

/// The same for one that only static mode has use for.
const char* option_for_static_mode(const QuantizeOptions& options);

}  // namespace qfuse::options
