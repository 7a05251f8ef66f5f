#include "kernels/avx2/integer_vector.h"

namespace qfuse::kernels {
namespace {

struct Dense : Integers256 {
  static constexpr int kRows = 6;
  static Vector input(const std::byte* step, int /*vector*/) { return broadcast(step); }
  static Vector accumulate(Vector sum, Vector input, Vector weights) {
    return lanes(_mm256_dpbusd_epi32(raw(sum), raw(input), raw(weights)));
  }
};

struct Depthwise : Integers256 {
  static constexpr int kRows = 6;
  static Vector input(const std::byte* channels, int vector) { return widen(channels, vector); }
  static Vector accumulate(Vector sum, Vector input, Vector weights) {
    return lanes(_mm256_dpwssd_epi32(raw(sum), raw(input), raw(weights)));
  }
};

}  // namespace

constinit const IntegerTiles kAvxVnniTiles{.dense = tile_kernel<Dense>(),
                                           .depthwise = tile_kernel<Depthwise>(),
                                           .rounded = rounded_kernel<Dense>(),
                                           .bundles = bundles_of_two<Depthwise>(),
                                           .winograd = winograd_kernels<Depthwise>(0.5F, 0.5F)};

}  // namespace qfuse::kernels
