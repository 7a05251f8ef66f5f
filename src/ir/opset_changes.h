// What raising and lowering an opset both go by.
#pragma once

#include "ir/ir.h"

namespace qfuse::ir {

/// Per-axis QuantizeLinear came with this opset, and the executor knows the ops as they are from here on.
inline constexpr std::int64_t kOldestWorkingOpset = 13;

/// An input that was an attribute before some opset.
struct MovedOperand {
  std::string_view op;
  std::int64_t since;
  std::size_t input;
  const char* attribute;
};

/// An op's later inputs come first, so that each is the last one when it is taken off.
inline constexpr MovedOperand kMovedOperands[] = {
    {"Reshape", 5, 1, "shape"},
    {"Slice", 10, 3, "axes"},
    {"Slice", 10, 2, "ends"},
    {"Slice", 10, 1, "starts"},
    {"TopK", 10, 1, "k"},
    {"Clip", 11, 2, "max"},
    {"Clip", 11, 1, "min"},
    {"Pad", 11, 2, "value"},
    {"Pad", 11, 1, "pads"},
    {"Dropout", 12, 1, "ratio"},
    {"ReduceSum", 13, 1, "axes"},
    {"Split", 13, 1, "split"},
    {"Squeeze", 13, 1, "axes"},
    {"Unsqueeze", 13, 1, "axes"},
    {"ReduceL1", 18, 1, "axes"},
    {"ReduceL2", 18, 1, "axes"},
    {"ReduceLogSum", 18, 1, "axes"},
    {"ReduceLogSumExp", 18, 1, "axes"},
    {"ReduceMax", 18, 1, "axes"},
    {"ReduceMean", 18, 1, "axes"},
    {"ReduceMin", 18, 1, "axes"},
    {"ReduceProd", 18, 1, "axes"},
    {"ReduceSumSquare", 18, 1, "axes"},
};

/// Whether a node of this standard op may have to be rewritten on the way from one opset to a later one.
bool changes_between(std::string_view op, std::int64_t older, std::int64_t newer);

/// Rewrites a standard node of the model's opset for a later one, which is at least 13. Throws UnsupportedError if it
/// has no equivalent there.
void raise_node(Model& model, const Node& node, std::int64_t to);

}  // namespace qfuse::ir
