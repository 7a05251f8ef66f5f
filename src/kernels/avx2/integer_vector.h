#pragma once

#include "kernels/simd/x86_integer.h"

namespace qfuse::kernels {
namespace {

struct Types256 {
  using Vector [[gnu::vector_size(32)]] = std::int32_t;
  using Unsigned [[gnu::vector_size(32)]] = std::uint32_t;
  using Register = __m256i;
};

/// Sixteen registers: up to twelve sums, two weights and an input.
struct Integers256 : IntegerVector<Types256> {
  static constexpr int kVectors = 2;

  static Vector widen(const std::byte* channels, std::ptrdiff_t vector) {
    return lanes(_mm256_cvtepu8_epi32(_mm_cvtsi64_si128(load_raw<std::int64_t>(channels + vector * kLanes))));
  }
};

}  // namespace
}  // namespace qfuse::kernels
