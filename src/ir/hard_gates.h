// Older exporters write HardSigmoid as clip(x + 3, 0, 6) / 6. In one op it is rounded once, and not three times.
#pragma once

#include "ir/rewrite.h"

namespace qfuse::ir {

/// Clip(x + k, 0, c) / c -> HardSigmoid(x), also where a Mul by another tensor comes before the division.
Outcome gather_hard_sigmoid(const Node& scaling);

}  // namespace qfuse::ir
