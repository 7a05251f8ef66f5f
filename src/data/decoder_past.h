// A decoder takes the keys and values of earlier tokens as inputs, its past. Text that starts from nothing has none.
#pragma once

#include "ir/ir.h"
#include "qfuse/data.h"

namespace qfuse::data {

/// The inputs that a sample has to give: all but the past, and the switch of a merged decoder.
ir::Values inputs_without_past(const ir::Graph& graph);

/// The outputs that hold a transformer's keys and values. They are its state, whose errors show in its other outputs.
ir::Values cache_outputs(const ir::Graph& graph);

/// Adds what the sample lacks of the past, with a length of 0, and sets the switch to suit.
void add_empty_past(const ir::Graph& graph, Sample& sample, const Note& note = {});

}  // namespace qfuse::data
