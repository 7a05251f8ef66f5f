#pragma once

#include "data/source.h"
#include "ir/ir.h"

namespace qfuse::data {

/// Reads pictures for the graph's one input, whose declaration settles their size, layout and number of channels.
ReadSample picture_reader(const ir::Graph& graph, ImageOptions options, const Note& note);

}  // namespace qfuse::data
