// Choosing the range that a quantizer covers. docs/calibration.md compares the methods.
#pragma once

#include "calibrate/statistics.h"

namespace qfuse::calibrate {

/// Leaves out up to (100 - percentile) percent of the values at each end.
Range percentile_range(const Statistics& statistics, double percentile);

/// Minimizes the squared error of rounding and clipping.
Range least_error_range(const Statistics& statistics, Scheme scheme);

/// What is known about the effect of a tensor's errors.
struct Stakes {
  std::vector<double> bins;  // of the statistics, each weighted by how much an error there matters
  Range relevant;            // beyond it, nothing reads the difference
  bool keep_top = false;
  bool keep_bottom = false;
};

/// Minimizes the weighted error. Values that have only a quantizer's few levels anyway keep their whole range.
Range least_damage_range(const Statistics& statistics, Scheme scheme, const Stakes& stakes);

/// The weighted squared error of quantizing with `params`.
double damage_of(const Statistics& statistics, const QuantParams& params, const Stakes& stakes);

/// Minimizes the Kullback-Leibler divergence of the quantized distribution from the clipped original.
Range entropy_range(const Statistics& statistics, Scheme scheme);

}  // namespace qfuse::calibrate
