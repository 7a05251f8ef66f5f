// Layers whose error a later op blows up, in ways that samples show too seldom to measure.
#pragma once

#include "qdq/placement.h"

namespace qfuse::qdq {

/// Those that compute a spectrum for a Log, where the faintest band counts as much as the loudest; and small ones whose
/// scores steer what is computed next, as a router's do.
std::vector<FloatNode> fragile_layers(const ir::Graph& graph, std::span<const Layer> layers);

}  // namespace qfuse::qdq
