#pragma once

#include "ir/ir.h"
#include "provider/host.h"

namespace qfuse::provider {

enum class Constants {
  borrowed,  // they are valid only until the host's call returns
  copied,
};

/// A model with a node for each of the graph's, in the order of GetNodes(). What it reads from around it is among its
/// inputs. A value that is no tensor of numbers has no element type.
ir::Model read_graph(Ort::ConstGraph graph, Constants constants);

/// Shares the value's memory, and does not keep it alive.
Tensor borrowed_tensor(Ort::ConstValue value);
Tensor borrowed_tensor(ElementType type, Shape shape, const void* elements);

}  // namespace qfuse::provider
