#include "kernels/neon/microkernels.h"

#ifdef __aarch64__
#include "kernels/neon/integer_vector.h"

namespace qfuse::kernels {
namespace {

/// No instruction multiplies uint8 by int8, so both become 16 bits. The rows of a tile share that work on the weights.
struct Dense : NeonIntegers {
  static constexpr int kRows = 4;  // the widened weights take eight registers
  static int16x4_t input(const std::byte* step, int /*vector*/) { return widen(step); }
  static Vector accumulate(Vector sum, int16x4_t input, Vector weights) {
    constexpr uint8x16_t kTranspose{0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15};
    const int8x16_t by_input = vqtbl1q_s8(vreinterpretq_s8_s32(weights), kTranspose);
    const int16x8_t low = vmovl_s8(vget_low_s8(by_input)), high = vmovl_high_s8(by_input);
    sum = vmlal_lane_s16(sum, vget_low_s16(low), input, 0);
    sum = vmlal_high_lane_s16(sum, low, input, 1);
    sum = vmlal_lane_s16(sum, vget_low_s16(high), input, 2);
    return vmlal_high_lane_s16(sum, high, input, 3);
  }
};

struct Depthwise : NeonIntegers {
  static constexpr int kRows = 5;
  static int16x4_t input(const std::byte* channels, std::ptrdiff_t vector) { return widen(channels + vector * kLanes); }
  static Vector accumulate(Vector sum, int16x4_t input, Vector weights) {
    return vmlal_s16(sum, input, vmovn_s32(weights));
  }
};

struct Codes : NeonCodes {
  static Vector accumulate(Vector sum, Vector codes, Vector input) {
    const int8x16_t a = vreinterpretq_s8_s32(codes), b = vreinterpretq_s8_s32(input);
    const int32x4_t low = vpaddlq_s16(vmull_s8(vget_low_s8(a), vget_low_s8(b)));
    return vaddq_s32(sum, vpaddq_s32(low, vpaddlq_s16(vmull_high_s8(a, b))));
  }
};

}  // namespace

constinit const RoundedKernel kNeonRounded = rounded_kernel<Codes>();
constinit const TileKernel kNeonDense = tile_kernel<Dense>(), kNeonDepthwise = tile_kernel<Depthwise>();

}  // namespace qfuse::kernels
#endif
