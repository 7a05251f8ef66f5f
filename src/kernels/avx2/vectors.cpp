#include "kernels/avx2/byte_packer.h"
#include "kernels/simd/code_kernels.h"
#include "kernels/simd/row_kernels.h"

namespace qfuse::kernels {
namespace {

struct Avx2 {
  using Arch = xsimd::fma3<xsimd::avx2>;
  using Packer = BytePacker256;
  static constexpr int kRows = 6, kVectors = 2;

  static __m256i widen(const std::byte* address, bool is_signed) {
    const __m128i bytes = _mm_cvtsi64_si128(load_raw<std::int64_t>(address));
    return is_signed ? _mm256_cvtepi8_epi32(bytes) : _mm256_cvtepu8_epi32(bytes);
  }

  static void narrow(__m256i values, std::byte* address) {
    const __m256i halves = _mm256_shuffle_epi8(values, _mm256_set1_epi32(0x0c080400));
    _mm_storeu_si64(address, _mm_unpacklo_epi32(_mm256_castsi256_si128(halves), _mm256_extracti128_si256(halves, 1)));
  }

  static __m256 greater_or_second(__m256 a, __m256 b) { return _mm256_max_ps(a, b); }
  static __m256 lesser_or_second(__m256 a, __m256 b) { return _mm256_min_ps(a, b); }
};

}  // namespace

constinit const VectorKernels kAvx2Vectors = Simd<Avx2>::kernels(SimdRows<Avx2>::kernels(), SimdCodes<Avx2>::kernels());

}  // namespace qfuse::kernels
