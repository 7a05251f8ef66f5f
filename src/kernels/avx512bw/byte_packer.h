#pragma once

#include <immintrin.h>

#include "kernels/microkernels.h"

namespace qfuse::kernels {
namespace {

/// Rounds up to four vectors of floats to bytes. The saturating packs do the clamping, on many lanes at a time.
class BytePacker512 {
 public:
  using Floats [[gnu::vector_size(64)]] = float;

  explicit BytePacker512(ByteRounding rounding)
      : rounding_(rounding),
        shift_(rounding.min < 0 ? 128 : 0),
        clamps_(rounding.min != 0 || rounding.max != 255),
        zero_point_(_mm512_set1_epi16(static_cast<std::int16_t>(rounding.zero_point + shift_))) {}

  bool clamps() const { return clamps_; }

  /// No value may reach 2^31. NaN gives the minimum. `Plain` promises whole vectors, and that it does not clamp.
  template <bool Plain = false, int Vectors>
  [[gnu::always_inline]] void store(const Floats (&values)[Vectors], std::byte* output, int count) const {
    const auto words = [&](int first) {
      const __m512i low = _mm512_cvtps_epi32(values[first]);
      const __m512i high = first + 1 < Vectors ? _mm512_cvtps_epi32(values[first + 1]) : low;
      return _mm512_adds_epi16(_mm512_packs_epi32(low, high), zero_point_);
    };
    const __m512i low = words(0), order = _mm512_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15);
    __m512i bytes = _mm512_permutexvar_epi32(order, _mm512_packus_epi16(low, Vectors > 2 ? words(2) : low));
    if (!Plain && clamps_) {
      bytes = _mm512_max_epu8(bytes, splat(rounding_.min + shift_));
      bytes = _mm512_xor_si512(_mm512_min_epu8(bytes, splat(rounding_.max + shift_)), splat(shift_));
    }
    if (!Plain && count != Vectors * 16) return _mm512_mask_storeu_epi8(output, ~0ULL >> (64 - count), bytes);
    if (Vectors == 1) _mm_storeu_si128(reinterpret_cast<__m128i*>(output), _mm512_castsi512_si128(bytes));
    if (Vectors == 2 || Vectors == 3)
      _mm256_storeu_si256(reinterpret_cast<__m256i*>(output), _mm512_castsi512_si256(bytes));
    if (Vectors == 3) _mm_storeu_si128(reinterpret_cast<__m128i*>(output + 32), _mm512_extracti32x4_epi32(bytes, 2));
    if (Vectors == 4) _mm512_storeu_si512(output, bytes);
  }

 private:
  static __m512i splat(int byte) { return _mm512_set1_epi8(static_cast<char>(byte)); }

  ByteRounding rounding_;
  int shift_;  // int8 is packed as uint8
  bool clamps_;
  __m512i zero_point_;
};

}  // namespace
}  // namespace qfuse::kernels
