// The speeds of ONNX Runtime's CPU kernels, as bench/fit_rates.py measures them.
#pragma once

#include <cstdint>
#include <string_view>

namespace qfuse::targets::onnxruntime {

/// What one call of a kernel has to do.
struct Load {
  double work = 0;      // multiply-adds, or the elements of a pool's windows
  double outputs = 0;   // elements
  double operands = 0;  // the elements that a Conv gathers from its input, or those of a product's right matrix
  double rows = 0;      // the runs in which it takes them; for a product, the elements of its left matrix
};

/// Nanoseconds for each part of a Load.
struct Rate : Load {
  constexpr Rate(double of_work, double of_outputs, double of_operands, double of_rows)
      : Load{of_work, of_outputs, of_operands, of_rows} {}
  double operator*(const Load& load) const {
    return work * load.work + outputs * load.outputs + operands * load.operands + rows * load.rows;
  }
};

struct Rates {
  std::int64_t block;  // the floats in a vector
  /// Nanoseconds for a run of any model, and for a call of any float or integer kernel.
  double run, call, integer_call;
  Rate hard_swish, arithmetic, blocked_conv, blocked_depthwise, conv_transpose, copy, costly, dequantize, integer_add,
      integer_average, integer_conv, integer_depthwise, integer_gemm_conv, integer_matmul, integer_mul,
      integer_odd_depthwise, integer_pool, integer_resize, integer_scaling, integer_table, integer_transpose,
      interpolation, matmul, plain_conv, plain_pool, pool, quantize, reduction, reorder, resize, silu, smooth,
      stem_conv, transpose;
};

/// For an instruction set that was not measured, those of the most alike.
const Rates& rates_for(std::string_view isa);

}  // namespace qfuse::targets::onnxruntime
