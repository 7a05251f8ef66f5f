// Quantization with one scale per block of indices on an axis. A block size of 0 means per tensor or per axis.
#pragma once

#include "core/function_ref.h"
#include "core/quant_params.h"

namespace qfuse {

/// Calls `visit(index of the scale, begin, end)` for each stretch of elements that share a scale. With blocks,
/// `params` lists them in row-major order of `shape` with its axis cut into blocks.
void for_each_scale(const Shape& shape, const QuantParams& params, std::int64_t block_size,
                    FunctionRef<void(std::int64_t, std::int64_t, std::int64_t)> visit);

/// read_params() for a tensor of `shape` in blocks. Throws InputError if the scale's shape does not fit.
QuantParams read_block_params(const Tensor& scale, const Tensor* zero_point, ElementType type, std::int64_t axis,
                              const Shape& shape, std::int64_t block_size);

/// real / scale, in float32.
Tensor steps_of(const Tensor& real, const QuantParams& params, std::int64_t block_size);

void quantize_into(const Tensor& real, const QuantParams& params, std::int64_t block_size, Tensor& integers);
void dequantize_into(const Tensor& integers, const QuantParams& params, std::int64_t block_size, Tensor& real);

}  // namespace qfuse
