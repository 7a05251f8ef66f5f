// Scales and shifts channels so that they share a tensor's levels fairly. Between convolutions this is cross-layer
// equalization; after a norm it is SmoothQuant, with a strength for each channel in place of one for the layer.
#pragma once

#include "calibrate/equalize/channel_map.h"
#include "calibrate/equalize/channel_statistics.h"
#include "calibrate/equalize/rescale.h"
#include "calibrate/sensitivity.h"
#include "calibrate/watcher.h"
#include "calibrate/weights.h"

namespace qfuse::calibrate {

class Equalizer {
 public:
  /// It keeps references to the placement and to the graph.
  Equalizer(const ir::Graph& graph, const qdq::Placement& placement, const std::set<std::string>& kept);

  /// For the float model's run on the samples, during each of which `scene` is that sample's.
  std::vector<Watch> watches(const Scene& scene);

  /// Where the channels of a value lie, if it has any that can be scaled.
  std::optional<std::size_t> trailing_axes_of(const ir::Value& value) const;

  struct Options {
    std::function<formats::WeightFormat(const qdq::Layer&)> format_of;
    /// New nodes cost time. They are added while the damage is above `comfortable`, but between integer nodes only
    /// while it is above `tolerable`. One that halves the damage is always added.
    double comfortable;
    double tolerable;
    bool may_add_nodes = true;
    bool may_split_integers = true;
    std::function<bool(const qdq::Layer&)> is_tied_head;  // which is not fitted
  };

  std::vector<ScaledValue> choose(const std::map<std::string, Sensitivity>& sensitivities,
                                  const Options& options) const;

  /// The least and the greatest of each channel, once it is scaled. Empty for a value that was not watched.
  std::vector<float> extremes_of(const ir::Value& value, const ScaledValue& scaled) const;

 private:
  const qdq::Placement& placement_;
  ChannelMap map_;
  std::unordered_map<const ir::Value*, ChannelStatistics> statistics_;
};

}  // namespace qfuse::calibrate
