#include "kernels/avx512bw/byte_packer.h"
#include "kernels/simd/all_kernels.h"

namespace qfuse::kernels {
namespace {

struct Avx512bw {
  using Arch = xsimd::avx512bw;
  using Packer = BytePacker512;
  static constexpr int kRows = 6, kVectors = 4;

  static __m512i widen(const std::byte* address, bool is_signed) {
    const auto bytes = load_raw<__m128i>(address);
    return is_signed ? _mm512_cvtepi8_epi32(bytes) : _mm512_cvtepu8_epi32(bytes);
  }

  static void narrow(__m512i values, std::byte* address) {
    _mm_storeu_si128(reinterpret_cast<__m128i*>(address), _mm512_cvtepi32_epi8(values));
  }

  static constexpr std::size_t kPartBytes = 1;
  static __mmask64 first(std::size_t count) { return (std::uint64_t{1} << count) - 1; }
  static __m512i load_part(const void* address, std::size_t bytes) {
    return _mm512_maskz_loadu_epi8(first(bytes), address);
  }
  static void store_part(__m512i values, void* address, std::size_t bytes) {
    _mm512_mask_storeu_epi8(address, first(bytes), values);
  }
  static void narrow_part(__m512i values, std::byte* address, std::size_t count) {
    store_part(_mm512_castsi128_si512(_mm512_cvtepi32_epi8(values)), address, count);
  }

  /// Without VBMI only words can be permuted, so a byte finds the pair of entries that holds its own.
  class Table {
   public:
    explicit Table(const std::byte* entries) { __builtin_memcpy(parts_, entries, sizeof parts_); }

    __m512i operator()(__m512i bytes) const {
      const __m512i even = pairs(_mm512_srli_epi16(bytes, 1)), odd = pairs(_mm512_srli_epi16(bytes, 9));
      const __m512i low = _mm512_mask_srli_epi16(even, has_bit(bytes, 0), even, 8);
      const __m512i high = _mm512_mask_slli_epi16(odd, ~has_bit(bytes, 8), odd, 8);
      return _mm512_mask_blend_epi8(0xaaaaaaaaaaaaaaaa, low, high);
    }

   private:
    static __mmask32 has_bit(__m512i words, int bit) {
      return _mm512_test_epi16_mask(words, _mm512_set1_epi16(static_cast<std::int16_t>(1 << bit)));
    }
    __m512i pairs(__m512i indices) const {
      return _mm512_mask_blend_epi16(has_bit(indices, 6), _mm512_permutex2var_epi16(parts_[0], indices, parts_[1]),
                                     _mm512_permutex2var_epi16(parts_[2], indices, parts_[3]));
    }

    __m512i parts_[4];
  };

  static void stream(__m512 values, float* address) { _mm512_stream_ps(address, values); }
  static void end_streams() { _mm_sfence(); }

  static __m512 greater_or_second(__m512 a, __m512 b) { return _mm512_max_ps(a, b); }
  static __m512 lesser_or_second(__m512 a, __m512 b) { return _mm512_min_ps(a, b); }
};

}  // namespace

constinit const VectorKernels kAvx512bwVectors = vector_kernels<Avx512bw>();

}  // namespace qfuse::kernels
