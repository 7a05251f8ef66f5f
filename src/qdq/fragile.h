// Layers whose error a later op blows up, in ways that samples show too seldom to measure.
#pragma once

#include "qdq/placement.h"

namespace qfuse::qdq {

/// Those that compute a spectrum for a Log, where the faintest band counts as much as the loudest; and small ones whose
/// scores steer what is computed next, as a router's do.
std::vector<FloatNode> fragile_nodes(const ir::Graph& graph, std::span<const ir::Node* const> with_weights);

}  // namespace qfuse::qdq
