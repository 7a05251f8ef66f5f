#pragma once

#include "kernels/simd/x86_integer.h"

#ifndef QFUSE_EMULATE_X86
#include "kernels/avx2/byte_packer.h"
#endif

namespace qfuse::kernels {
namespace {

struct Types256 {
  using Vector [[gnu::vector_size(32)]] = std::int32_t;
  using Unsigned [[gnu::vector_size(32)]] = std::uint32_t;
  using Shorts [[gnu::vector_size(32)]] = std::int16_t;
  using Floats [[gnu::vector_size(32)]] = float;
  using Register = __m256i;
};

/// Sixteen registers: up to twelve sums, two weights and an input.
struct Integers256 : IntegerVector<Types256> {
  static constexpr int kVectors = 2;

#ifndef QFUSE_EMULATE_X86
  using Finish = IntegerFinish<BytePacker256>;

  static Shorts widen_to_shorts(const std::byte* bytes) {
    return __builtin_bit_cast(Shorts, _mm256_cvtepu8_epi16(load_raw<__m128i>(bytes)));
  }
  static Floats fma(Floats a, Floats b, Floats c) { return _mm256_fmadd_ps(a, b, c); }
#endif

  /// Of bytes and numbers within 16 bits.
  static Vector times(Vector bytes, Vector numbers) { return lanes(_mm256_madd_epi16(raw(bytes), raw(numbers))); }

  static Vector widen(const std::byte* channels, std::ptrdiff_t vector) {
    return lanes(_mm256_cvtepu8_epi32(_mm_cvtsi64_si128(load_raw<std::int64_t>(channels + vector * kLanes))));
  }
};

}  // namespace
}  // namespace qfuse::kernels
