// Whether weights can overflow the 16-bit sums of an x86 kernel without VNNI; see core/pair_rule.h.
#pragma once

#include "targets/report.h"

namespace qfuse::targets {

/// For a layer, in float form or an integer op, that runs on such a kernel. Only a constant int8 weight is judged.
Verdict saturation(const ir::Node& layer, const Tensor* weight, Pairing pairing);

}  // namespace qfuse::targets
