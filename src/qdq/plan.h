// The numbers of a quantized model, and their insertion into the graph. Every output format starts from here.
#pragma once

#include "qdq/placement.h"

namespace qfuse::qdq {

struct QuantizedConstant {
  Tensor integers;
  QuantParams params;
};

struct ProductPlan {
  QuantizedConstant weight;
  std::optional<QuantizedConstant> bias;  // int32, at the input's scale times the weight's
};

/// Its lists run parallel to those of a Placement.
struct Plan {
  std::vector<QuantParams> groups;
  std::vector<ProductPlan> products;
  /// If set, a Clip after each new Q keeps the integers at or under this.
  std::optional<std::uint8_t> activation_limit;
};

/// Turns the float model that `placement` describes into a QDQ model. The placement is spent afterwards.
void insert_qdq(ir::Model& model, const Placement& placement, const Plan& plan);

}  // namespace qfuse::qdq
