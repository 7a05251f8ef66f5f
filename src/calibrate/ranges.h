// Choosing the range that a quantizer covers. docs/calibration.md compares the methods.
#pragma once

#include "calibrate/statistics.h"

namespace qfuse::calibrate {

/// Leaves out up to (100 - percentile) percent of the values at each end.
Range percentile_range(const Statistics& statistics, double percentile);

/// Minimizes the squared error of rounding, plus `clipping_weight` times that of clipping.
Range least_error_range(const Statistics& statistics, Scheme scheme, double clipping_weight = 1);

/// Minimizes the Kullback-Leibler divergence of the quantized distribution from the clipped original.
Range entropy_range(const Statistics& statistics, Scheme scheme);

}  // namespace qfuse::calibrate
