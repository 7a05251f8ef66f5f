#pragma once

#include "calibrate/equalize/rescale.h"
#include "qdq/placement.h"

namespace qfuse::calibrate {

/// Equalization without data. A norm's own scale and bias tell which of its channels are outliers; those are brought
/// part of the way down to the median, where a dynamic layer reads them.
std::vector<ScaledValue> equalize_after_norms(const ir::Graph& graph, const qdq::Placement& placement);

}  // namespace qfuse::calibrate
