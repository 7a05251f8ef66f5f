// The page's pictures, as inline SVG.
#pragma once

#include "qfuse/compare.h"

namespace qfuse::harness {

/// SQNR along the network, above each layer's share of the damage. Layer i links to the element `id_prefix` + i.
std::string depth_chart(const std::vector<LayerError>& layers, std::string_view id_prefix);

/// Counts on a logarithmic scale, with the range marked.
std::string histogram_chart(const TensorRange& range);

}  // namespace qfuse::harness
