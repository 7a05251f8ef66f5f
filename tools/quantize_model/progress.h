// Progress on standard error: a bar on a terminal, and elsewhere a plain line now and then.
#pragma once

#include "qfuse/quantize.h"

namespace qfuse::cli {

/// Of one stage at a time. The bar's line is cleared when the last copy of the callback is gone.
Progress show_stages();

/// Of the whole job.
void show_progress_of(QuantizeOptions& job);

}  // namespace qfuse::cli
