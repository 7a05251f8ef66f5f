#pragma once

#include "harness/simulation.h"

namespace qfuse::harness {

/// The SQNR of the rounded constant that the candidate's node `rounded` has in place of the reference node's. If
/// `rescaled`, a factor for each input and output channel is no error. Empty if no two constants correspond.
std::optional<double> weight_sqnr_db(const ir::Node& reference, const ir::Node& rounded, Simulation& candidate,
                                     bool rescaled);

/// Whether a node's weight and bias differ from the reference's by more than rounding: by factors on the channels,
/// or by another bias. Empty if they cannot be compared.
std::optional<bool> is_reparametrized(const ir::Node& reference, const ir::Node& rounded, Simulation& candidate);

/// Whether a layer's bias is the reference's times those factors, which rules out a deliberate shift.
bool has_scaled_bias(const ir::Node& reference, const ir::Node& rounded, const std::vector<float>& factors);

}  // namespace qfuse::harness
