// The whole table of micro-kernels, for any target of vector_kernels.h.
#pragma once

#include "kernels/simd/attention_kernels.h"
#include "kernels/simd/chain_kernel.h"
#include "kernels/simd/code_kernels.h"
#include "kernels/simd/image_kernels.h"
#include "kernels/simd/row_kernels.h"

namespace qfuse::kernels {
namespace {

template <class Target>
constexpr VectorKernels vector_kernels() {
  return Simd<Target>::kernels(SimdRows<Target>::kernels(), SimdCodes<Target>::kernels(), SimdImages<Target>::kernels(),
                               SimdAttention<Target>::kernels(), SimdChain<Target>::run);
}

}  // namespace
}  // namespace qfuse::kernels
