// Writes down the damage of each rounding as a function of the channels' factors.
#pragma once

#include "calibrate/equalize/balance.h"
#include "calibrate/equalize/equalize.h"

namespace qfuse::calibrate {

struct Evidence {
  const qdq::Placement& placement;
  const ChannelMap& map;
  const std::unordered_map<const ir::Value*, ChannelStatistics>& statistics;
  const std::map<std::string, Sensitivity>& sensitivities;

  /// Null unless each of its channels was seen, and was finite.
  const ChannelStatistics* statistics_of(const MappedValue& mapped) const;
};

/// The middle of each channel's range. Empty if the value cannot be shifted, or gains little.
std::vector<float> shifts_of(const Evidence& evidence, const MappedValue& mapped);

/// `may_change` says of a value whether it may be scaled and shifted.
BalanceProblem balance_problem(const Evidence& evidence, const Equalizer::Options& options,
                               FunctionRef<bool(const MappedValue&)> may_change);

}  // namespace qfuse::calibrate
