// The executor's private rules that join element-wise float ops, with the DQs before them and the Q after them, into
// chains. Each keeps the result up to float rounding, and so a rounded one up to a step on a near-tie.
#pragma once

#include "ir/rewrite.h"

namespace qfuse::runtime {

/// x * HardSigmoid(x) -> a Chain.
ir::Outcome join_hard_swish(const ir::Node& mul);

/// An element-wise op or Q, after another or after a DQ -> Chain.
ir::Outcome join_chain(const ir::Node& node);

/// A Chain or element-wise op after a product with a float result -> that product, which applies it to its sums.
ir::Outcome chain_to_product(const ir::Node& node);

}  // namespace qfuse::runtime
