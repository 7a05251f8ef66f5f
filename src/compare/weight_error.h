#pragma once

#include "compare/simulation.h"

namespace qfuse::metrics {

/// The SQNR of the rounded constant that the candidate's node `rounded` has in place of the reference node's. If
/// `rescaled`, a factor for each input and output channel is no error. Empty if no two constants correspond.
std::optional<double> weight_sqnr_db(const ir::Node& reference, const ir::Node& rounded, Simulation& candidate,
                                     bool rescaled);

}  // namespace qfuse::metrics
