#include "kernels/avx2/integer_vector.h"

namespace qfuse::kernels {
namespace {

struct Dense : Integers256 {
  static constexpr int kRows = 5;  // the products need a register of their own
  static Vector input(const std::byte* step, int /*vector*/) { return broadcast(step); }
  static Vector accumulate(Vector sum, Vector input, Vector weights) {
    const __m256i pairs = _mm256_maddubs_epi16(raw(input), raw(weights));
    return wrapping_add(sum, _mm256_madd_epi16(pairs, _mm256_set1_epi16(1)));
  }
};

struct Depthwise : Integers256 {
  static constexpr int kRows = 5;  // the products need a register of their own
  static Vector input(const std::byte* channels, int vector) { return widen(channels, vector); }
  static Vector accumulate(Vector sum, Vector input, Vector weights) {
    return wrapping_add(sum, _mm256_madd_epi16(raw(input), raw(weights)));
  }
};

}  // namespace

constinit const IntegerTiles kAvx2Tiles{.dense = tile_kernel<Dense>(/*saturates=*/true),
                                        .depthwise = tile_kernel<Depthwise>(),
                                        .bundles = bundles_of_two<Depthwise>(),
                                        .winograd = winograd_kernels<Depthwise>(0.7F, 1.05F),
                                        .multiply_codes = multiply_codes<Dense>};

}  // namespace qfuse::kernels
