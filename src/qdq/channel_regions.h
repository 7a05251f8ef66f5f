// The stretch of an inverted bottleneck: from the Convs that make some channels, through depthwise Convs and ops that
// keep channels apart, to the Convs that mix them again. Nothing outside sees how many there are.
#pragma once

#include <vector>

#include "ir/ir.h"

namespace qfuse::qdq {

struct ChannelRegion {
  std::int64_t channels = 0;
  ir::Values values;
  std::vector<const ir::Node*> depthwise;
  /// The constants with an axis over the channels, and that axis.
  std::vector<std::pair<ir::Use, std::size_t>> constants;
};

/// A Conv with one filter for each of several input channels.
bool is_depthwise(const ir::Node& node);

/// Those with a depthwise Conv, in a float or a QDQ graph.
std::vector<ChannelRegion> find_channel_regions(const ir::Graph& graph);

/// Adds channels whose weights are zero, or drops the last ones.
void resize_channels(ir::Model& model, const ChannelRegion& region, std::int64_t channels);

/// Drops the channels that resize_channels() has added, so that tensors line up with the float model's.
void drop_padded_channels(ir::Model& model);

}  // namespace qfuse::qdq
