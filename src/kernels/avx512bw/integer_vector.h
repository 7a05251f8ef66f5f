#pragma once

#include "kernels/simd/x86_integer.h"

namespace qfuse::kernels {
namespace {

struct Types512 {
  using Vector [[gnu::vector_size(64)]] = std::int32_t;
  using Unsigned [[gnu::vector_size(64)]] = std::uint32_t;
  using Register = __m512i;
};

/// Thirty-two registers: twenty-four sums, four weights, an input and temporaries.
struct Integers512 : IntegerVector<Types512> {
  static constexpr int kRows = 6;
  static constexpr int kVectors = 4;

  static Vector widen(const std::byte* channels, std::ptrdiff_t vector) {
#ifdef QFUSE_EMULATE_X86  // SIMDe lacks the intrinsic
    using Bytes [[gnu::vector_size(16)]] = std::uint8_t;
    return __builtin_convertvector(load_raw<Bytes>(channels + vector * kLanes), Vector);
#else
    return lanes(_mm512_cvtepu8_epi32(load_raw<__m128i>(channels + vector * kLanes)));
#endif
  }
};

}  // namespace
}  // namespace qfuse::kernels
