// What the graph alone says about which of a tensor's values matter.
#pragma once

#include <limits>
#include <unordered_set>

#include "ir/op_facts.h"

namespace qfuse::qdq {

inline constexpr Range kAllReals{-std::numeric_limits<float>::infinity(), std::numeric_limits<float>::infinity()};

/// Beyond this range every reader of the value is flat, or flat to 1e-4, so clipping there costs nothing.
Range relevant_range(const ir::Value& value);

/// If only an Add reads the value: the other operand, and the range of the sum that matters. Before a Relu, a value
/// cannot matter once it is so low that no addend would lift it.
std::optional<std::pair<const ir::Value*, Range>> addend_of(const ir::Value& value);

/// The values that reach a graph output without passing a layer, where nothing averages a clipped value away.
std::unordered_set<const ir::Value*> values_near_outputs(const ir::Graph& graph);

/// Whether a Sigmoid turns the value into scores that the graph returns, with only data movement around it.
bool is_score_logit(const ir::Value& value);

}  // namespace qfuse::qdq
