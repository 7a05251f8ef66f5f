// Forms of a QDQ model other than fusion.
#pragma once

#include "core/quant_params.h"
#include "ir/rewrite.h"

namespace qfuse::qdq {

/// DQ(integers) -> DQ(Q(floats)), where the floats are those integers dequantized, so Q finds them again exactly.
/// An int32 bias becomes a plain float constant, since Q cannot produce int32.
ir::Outcome fake_quantize_constant(const ir::Node& dequantize);

struct IntegerPort {
  std::string name;
  bool is_input;
  QuantParams params;
};

/// Moves the Q that is a graph input's only reader, and the DQ before each float32 output, out of the graph.
/// Inputs and outputs keep their names and shapes.
std::vector<IntegerPort> expose_integer_ports(ir::Model& model);

}  // namespace qfuse::qdq
