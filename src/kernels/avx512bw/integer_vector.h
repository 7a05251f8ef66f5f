#pragma once

#include "kernels/simd/x86_integer.h"

#ifndef QFUSE_EMULATE_X86
#include "kernels/avx512bw/byte_packer.h"
#endif

namespace qfuse::kernels {
namespace {

struct Types512 {
  using Vector [[gnu::vector_size(64)]] = std::int32_t;
  using Unsigned [[gnu::vector_size(64)]] = std::uint32_t;
  using Shorts [[gnu::vector_size(64)]] = std::int16_t;
  using Floats [[gnu::vector_size(64)]] = float;
  using Register = __m512i;
};

/// Thirty-two registers: twenty-four sums, four weights, an input and temporaries.
struct Integers512 : IntegerVector<Types512> {
  static constexpr int kRows = 6;
  static constexpr int kVectors = 4;

#ifndef QFUSE_EMULATE_X86
  using Finish = IntegerFinish<BytePacker512>;

  static Shorts widen_to_shorts(const std::byte* bytes) {
    return __builtin_bit_cast(Shorts, _mm512_cvtepu8_epi16(load_raw<__m256i>(bytes)));
  }
  static Floats fma(Floats a, Floats b, Floats c) { return _mm512_fmadd_ps(a, b, c); }
#endif

  /// Of bytes and numbers within 16 bits.
  static Vector times(Vector bytes, Vector numbers) { return lanes(_mm512_madd_epi16(raw(bytes), raw(numbers))); }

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
