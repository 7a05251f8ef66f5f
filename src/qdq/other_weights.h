// Constants that serve as weights, but belong to no layer and are no large table: those of recurrent ops and of Einsum,
// gathered experts, and small tables. Their ops stay float, so quantizing them only saves room.
#pragma once

#include <vector>

#include "ir/ir.h"

namespace qfuse::qdq {

/// With fewer elements, a constant saves less than the nodes that restore it take.
inline constexpr std::size_t kSmallestWeight = 256;

/// A scale takes four bytes, so it must serve at least this many elements.
inline constexpr std::int64_t kFewestPerScale = 8;

/// Where the node reads finite float32 matrices as its weights, be it a layer or not.
std::vector<ir::Use> weights_of(const ir::Node& node);

/// The nodes with such weights, but for layers and for the readers of what find_tables() gives. Small tables count only
/// if together they are a notable part of the model.
std::vector<const ir::Node*> nodes_with_other_weights(const ir::Graph& graph);

}  // namespace qfuse::qdq
