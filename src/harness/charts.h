// The page's pictures, as inline SVG.
#pragma once

#include "qfuse/compare.h"

namespace qfuse::harness {

/// SQNR along the network, above each layer's share of the damage. Layer i links to the element `id_prefix` + i.
std::string depth_chart(const std::vector<LayerError>& layers, std::string_view id_prefix);

struct SizePoint {
  std::string name;
  double megabytes;
  double error;  // above 0
  std::size_t index;
};

/// Error on a logarithmic scale, against size. A point links to the element "model" + its index.
std::string size_chart(const std::vector<SizePoint>& points, std::string_view error_name);

/// Counts on a logarithmic scale, with the range marked.
std::string histogram_chart(const TensorRange& range);

}  // namespace qfuse::harness
