#pragma once

#include <immintrin.h>

#include "kernels/microkernels.h"

namespace qfuse::kernels {
namespace {

/// Rounds up to four vectors of floats to bytes. The saturating packs do the clamping, on many lanes at a time.
class BytePacker256 {
 public:
  using Floats [[gnu::vector_size(32)]] = float;

  explicit BytePacker256(ByteRounding rounding)
      : rounding_(rounding),
        shift_(rounding.min < 0 ? 128 : 0),
        clamps_(rounding.min != 0 || rounding.max != 255),
        zero_point_(_mm256_set1_epi16(static_cast<std::int16_t>(rounding.zero_point + shift_))) {}

  bool clamps() const { return clamps_; }

  /// No value may reach 2^31. NaN gives the minimum. `Plain` promises whole vectors, and that it does not clamp.
  template <bool Plain = false, int Vectors>
  [[gnu::always_inline]] void store(const Floats (&values)[Vectors], std::byte* output, int count) const {
    const auto words = [&](int first) {
      const __m256i low = _mm256_cvtps_epi32(values[first]);
      const __m256i high = first + 1 < Vectors ? _mm256_cvtps_epi32(values[first + 1]) : low;
      return _mm256_adds_epi16(_mm256_packs_epi32(low, high), zero_point_);
    };
    const __m256i low = words(0), order = _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7);
    __m256i bytes = _mm256_permutevar8x32_epi32(_mm256_packus_epi16(low, Vectors > 2 ? words(2) : low), order);
    if (!Plain && clamps_) {
      bytes = _mm256_max_epu8(bytes, splat(rounding_.min + shift_));
      bytes = _mm256_xor_si256(_mm256_min_epu8(bytes, splat(rounding_.max + shift_)), splat(shift_));
    }
    if (Vectors == 3 || (!Plain && count != Vectors * 8)) [[unlikely]] {
      // No call to memcpy: it would make the caller spill every vector register.
      const volatile __m256i copy = bytes;
      for (int i = 0; i < count; ++i) output[i] = reinterpret_cast<const volatile std::byte*>(&copy)[i];
      return;
    }
    if (Vectors == 1) _mm_storeu_si64(output, _mm256_castsi256_si128(bytes));
    if (Vectors == 2) _mm_storeu_si128(reinterpret_cast<__m128i*>(output), _mm256_castsi256_si128(bytes));
    if (Vectors == 4) _mm256_storeu_si256(reinterpret_cast<__m256i*>(output), bytes);
  }

 private:
  static __m256i splat(int byte) { return _mm256_set1_epi8(static_cast<char>(byte)); }

  ByteRounding rounding_;
  int shift_;  // int8 is packed as uint8
  bool clamps_;
  __m256i zero_point_;
};

}  // namespace
}  // namespace qfuse::kernels
