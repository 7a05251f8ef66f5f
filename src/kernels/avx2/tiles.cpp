#include "kernels/avx2/integer_vector.h"

namespace qfuse::kernels {
namespace {

struct Dense : Integers256 {
  static constexpr int kRows = 5;  // the products need a register of their own
  static Vector input(const std::byte* step, int /*vector*/) { return broadcast(step); }
  static Shorts pairs(Vector input, Vector weights) {
    return __builtin_bit_cast(Shorts, _mm256_maddubs_epi16(raw(input), raw(weights)));
  }
  static Vector add_pairs(Vector sum, Shorts pairs) {
    return wrapping_add(sum, _mm256_madd_epi16(__builtin_bit_cast(Register, pairs), _mm256_set1_epi16(1)));
  }
  static Vector accumulate(Vector sum, Vector input, Vector weights) { return add_pairs(sum, pairs(input, weights)); }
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
                                        .rounded = rounded_kernel<Dense>(),
                                        .bundles = bundles_of_two<Depthwise>(),
                                        .winograd = winograd_kernels<Depthwise>(0.7F, 1.05F)};

}  // namespace qfuse::kernels
