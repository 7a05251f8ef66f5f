#pragma once

#include "ir/rewrite.h"

namespace qfuse::qdq {

/// Q(op(DQ(a), DQ(b), ...)) -> the fused op of the op's table row, on the integers themselves. Data movement keeps
/// its op. A layer with no Q after it becomes the fused op that gives floats, if it has one.
///
/// Both `--format qoperator` and the executor lower a model with this rule alone.
ir::Outcome fuse_group(const ir::Node& node);

}  // namespace qfuse::qdq
