#pragma once

#include "runtime/operator.h"

namespace qfuse::runtime {

/// Add, Sub, Mul or Div of two float32 tensors, which broadcast.
Tensor combine_floats(Call& call, kernels::FloatOperation operation, const Tensor& left, const Tensor& right);

}  // namespace qfuse::runtime
