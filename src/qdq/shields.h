// Patterns that ONNX Runtime mishandles. A Sum of one operand changes no value, and breaks the pattern.
#pragma once

#include "graph/rewrite.h"

namespace qfuse::qdq {

/// It fuses any AveragePool between a DQ and a Q, even one that its integer kernel cannot load or gets wrong.
ir::Outcome shield_float_pool(const ir::Node& pool);

/// It takes a Relu or Clip after a product for part of that product's group, and then leaves the product in float
/// if no Q follows.
ir::Outcome shield_float_clamp(const ir::Node& clamp);

/// Before it fuses, it merges a product that has no bias with an Add, Sum or Transpose of its float result, into a
/// Gemm that has no integer form.
ir::Outcome shield_float_result(const ir::Node& reader);

}  // namespace qfuse::qdq
