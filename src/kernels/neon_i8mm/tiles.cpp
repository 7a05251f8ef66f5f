#include "kernels/neon/microkernels.h"

#ifdef __aarch64__
#include "kernels/neon/integer_vector.h"

namespace qfuse::kernels {
namespace {

struct Dense : NeonIntegers {
  static constexpr int kRows = 5;
  static uint8x16_t input(const std::byte* step, int /*vector*/) { return broadcast(step); }
  static Vector accumulate(Vector sum, uint8x16_t input, Vector weights) {
    return vusdotq_s32(sum, input, vreinterpretq_s8_s32(weights));
  }
};

}  // namespace

constinit const TileKernel kNeonI8mmDense = tile_kernel<Dense>();

}  // namespace qfuse::kernels
#endif
