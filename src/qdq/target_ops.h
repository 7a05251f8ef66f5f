// The ops that each runtime has, from its published lists.
#pragma once

#include "graph/ir.h"

namespace qfuse::qdq {

bool tensorrt_has_op(const ir::Node& node);
bool qnn_has_op(const ir::Node& node);

}  // namespace qfuse::qdq
