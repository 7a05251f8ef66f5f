#include "kernels/avx512bw/byte_packer.h"
#include "kernels/simd/code_kernels.h"
#include "kernels/simd/row_kernels.h"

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

  static __m512 greater_or_second(__m512 a, __m512 b) { return _mm512_max_ps(a, b); }
  static __m512 lesser_or_second(__m512 a, __m512 b) { return _mm512_min_ps(a, b); }
};

}  // namespace

constinit const VectorKernels kAvx512bwVectors =
    Simd<Avx512bw>::kernels(SimdRows<Avx512bw>::kernels(), SimdCodes<Avx512bw>::kernels());

}  // namespace qfuse::kernels
