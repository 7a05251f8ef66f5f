#include "kernels/avx2/byte_packer.h"
#include "kernels/simd/all_kernels.h"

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

  static constexpr std::size_t kPartBytes = 4;
  static __m256i first(std::size_t bytes) {
    return _mm256_cmpgt_epi32(_mm256_set1_epi32(static_cast<int>(bytes)),
                              _mm256_setr_epi32(0, 4, 8, 12, 16, 20, 24, 28));
  }
  static __m256i load_part(const void* address, std::size_t bytes) {
    return _mm256_maskload_epi32(static_cast<const int*>(address), first(bytes));
  }
  /// In pieces, since a masked store takes dozens of cycles on AMD's CPUs.
  static void store_part(__m256i values, void* address, std::size_t bytes) {
    auto* out = static_cast<std::byte*>(address);
    __m128i rest = _mm256_castsi256_si128(values);
    if (bytes & 16) {
      store_vector(out, 0, rest);
      rest = _mm256_extracti128_si256(values, 1);
    }
    if (bytes & 8) {
      _mm_storeu_si64(out + (bytes & 16), rest);
      rest = _mm_srli_si128(rest, 8);
    }
    if (bytes & 4) store_vector(out + (bytes & 24), 0, _mm_cvtsi128_si32(rest));
  }

  /// A shuffle takes 16 entries, and gives 0 for an index with its top bit set. Each row of 16 is stored as its
  /// difference from the row before, and an index that counts down by rows collects the differences up to its own.
  class Table {
   public:
    explicit Table(const std::byte* entries) {
      for (std::ptrdiff_t row = 0; row < 16; ++row) {
        const __m128i before = row % 8 == 0 ? _mm_setzero_si128() : load_vector<__m128i>(entries, row - 1);
        rows_[row] = _mm256_broadcastsi128_si256(_mm_xor_si128(load_vector<__m128i>(entries, row), before));
      }
    }

    __m256i operator()(__m256i bytes) const {
      __m256i indices = _mm256_and_si256(bytes, _mm256_set1_epi8(0x7f)), low{}, high{};
#pragma GCC unroll 8
      for (int row = 0; row < 8; ++row, indices = _mm256_sub_epi8(indices, _mm256_set1_epi8(16))) {
        low = _mm256_xor_si256(low, _mm256_shuffle_epi8(rows_[row], indices));
        high = _mm256_xor_si256(high, _mm256_shuffle_epi8(rows_[8 + row], indices));
      }
      return _mm256_blendv_epi8(low, high, bytes);
    }

   private:
    __m256i rows_[16];
  };

  static void stream(__m256 values, float* address) { _mm256_stream_ps(address, values); }
  static void end_streams() { _mm_sfence(); }

  static __m256 greater_or_second(__m256 a, __m256 b) { return _mm256_max_ps(a, b); }
  static __m256 lesser_or_second(__m256 a, __m256 b) { return _mm256_min_ps(a, b); }
};

}  // namespace

constinit const VectorKernels kAvx2Vectors = vector_kernels<Avx2>();

}  // namespace qfuse::kernels
