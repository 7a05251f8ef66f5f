#include "kernels/avx512bw/integer_vector.h"

namespace qfuse::kernels {
namespace {

struct Dense : Integers512 {
  static Vector input(const std::byte* step, int /*vector*/) { return broadcast(step); }
  static Shorts pairs(Vector input, Vector weights) {
    return __builtin_bit_cast(Shorts, _mm512_maddubs_epi16(raw(input), raw(weights)));
  }
  static Vector add_pairs(Vector sum, Shorts pairs) {
    return wrapping_add(sum, _mm512_madd_epi16(__builtin_bit_cast(Register, pairs), _mm512_set1_epi16(1)));
  }
  static Vector accumulate(Vector sum, Vector input, Vector weights) { return add_pairs(sum, pairs(input, weights)); }
};

struct Depthwise : Integers512 {
  static Vector input(const std::byte* channels, int vector) { return widen(channels, vector); }
  static Vector accumulate(Vector sum, Vector input, Vector weights) {
    return wrapping_add(sum, _mm512_madd_epi16(raw(input), raw(weights)));
  }
};

}  // namespace

constinit const IntegerTiles kAvx512bwTiles{.dense = tile_kernel<Dense>(/*saturates=*/true),
                                            .depthwise = tile_kernel<Depthwise>(),
                                            .rounded = rounded_kernel<Dense>(),
                                            .bundles = bundles_of_two<Depthwise>(),
                                            .winograd = winograd_kernels<Depthwise>(1, 1.5F)};

}  // namespace qfuse::kernels
