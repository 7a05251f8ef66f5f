// The ops that change an element type: Cast, and the conversions to and from quantized integers.
#pragma once

#include "kernels/elementwise.h"
#include "runtime/operator.h"

namespace qfuse::runtime {

/// Cast, and CastLike.
Operator create_cast(Setup& setup);
Operator quantize_linear(Setup& setup);
Operator dequantize_linear(Setup& setup);

/// Writes `real` as uint8 with the parameters that cover its range, and returns those.
kernels::ByteParams quantize_dynamically(const kernels::Context& context, std::span<const float> real,
                                         std::byte* output);

/// Gives the uint8 values of input 0, their scale and their zero point, as far as the call has outputs.
void dynamic_quantize_linear(Call& call);

/// What DynamicQuantizeLinear chooses for values within these bounds.
kernels::ByteParams dynamic_params(Range bounds);

}  // namespace qfuse::runtime
