// Which nodes QNN takes, as its simulator of the HTP shows. tests/cli/op_forms.py has a graph for each form.
#pragma once

#include "ir/ir.h"

namespace qfuse::targets::qnn {

/// Why the node runs on the CPU in any precision, or null.
const char* cpu_reason(const ir::Node& node);

/// Why QNN takes the node, but then fails to load it or computes it wrongly, or null.
const char* failure_reason(const ir::Node& node);

/// Why the node must run in float and not on activations of that type, or null.
const char* reason_for_float(const ir::Node& node, ElementType type);

/// For an Einsum that is a MatMul of its operands: whether the second must be transposed first.
std::optional<bool> transposes_for_product(const ir::Node& einsum);

/// Whether it is the gain of a normalization, which in 16 bits must have zero in the middle.
bool is_norm_gain(const ir::Use& use);

}  // namespace qfuse::targets::qnn
