#pragma once

#include "graph/ir.h"
#include "io/data_source.h"

namespace qfuse {

/// Reads pictures for the graph's one input, whose declaration settles their size, layout and number of channels.
io::ReadSample picture_reader(const ir::Graph& graph, ImageOptions options, const Note& note);

}  // namespace qfuse
