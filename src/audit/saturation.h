// Whether weights can overflow the 16-bit sums of an x86 kernel without VNNI; see core/pair_rule.h.
#pragma once

#include "audit/report.h"

namespace qfuse::checks {

/// For a product, in float form or an integer op, that runs on such a kernel. Only a constant int8 weight is judged.
Verdict saturation(const ir::Node& product, const Tensor* weight, qdq::Pairing pairing);

}  // namespace qfuse::checks
