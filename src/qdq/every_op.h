// Layout::every_op: an accelerator has no floats, so each op that it has reads and writes integers of one type.
#pragma once

#include "qdq/placement.h"

namespace qfuse::qdq {

Placement place_around_every_op(const ir::Graph& graph, const PlacementOptions& options, const Choices& choices);

}  // namespace qfuse::qdq
