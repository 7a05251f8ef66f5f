// `sdot` multiplies int8 by int8. The tile moves its input down by 128, and then 128 times each column's weights are
// added back, once for the whole block.
#include "kernels/neon/microkernels.h"

#ifdef __aarch64__
#include "kernels/neon/integer_vector.h"

namespace qfuse::kernels {
namespace {

struct Dense : NeonIntegers {
  static constexpr int kRows = 5;  // the mask for the sign needs a register of its own
  static int8x16_t input(const std::byte* step, int /*vector*/) {
    return vreinterpretq_s8_u8(veorq_u8(broadcast(step), vdupq_n_u8(0x80)));
  }
  static Vector accumulate(Vector sum, int8x16_t input, Vector weights) {
    return vdotq_s32(sum, input, vreinterpretq_s8_s32(weights));
  }
};

template <int Vectors = Dense::kVectors>
void restore_offset(const TileBlock& block) {
  if constexpr (Vectors > 1) {
    if (block.vectors < Vectors) return restore_offset<Vectors - 1>(block);
  }
  constexpr std::ptrdiff_t kBytes = sizeof(int32x4_t);
  int32x4_t lost[Vectors] = {};
  const std::byte* weights = block.weights;
  for (const Span* span = block.spans; span != block.spans + block.span_count; ++span) {
    for (int step = 0; step < span->steps; ++step) {
      for (int v = 0; v < Vectors; ++v, weights += kBytes)
        lost[v] = vdotq_s32(lost[v], vdupq_n_s8(-128), load_raw<int8x16_t>(weights));
    }
  }
  for (std::ptrdiff_t row = 0; row < block.row_count; ++row) {
    for (int v = 0; v < Vectors; ++v) {
      std::byte* const address = block.sums + row * kSumsStride * 4 + v * kBytes;
      const uint32x4_t sum = load_raw<uint32x4_t>(address) - vreinterpretq_u32_s32(lost[v]);  // unsigned, to wrap
      __builtin_memcpy(address, &sum, kBytes);
    }
  }
}

constexpr TileKernel exact_dense() {
  TileKernel kernel = tile_kernel<Dense>();
  kernel.multiply = [](const TileBlock& block) {
    multiply_block<Dense>(block);
    restore_offset(block);
  };
  return kernel;
}

struct Codes : NeonCodes {
  static Vector accumulate(Vector sum, Vector codes, Vector input) {
    return vdotq_s32(sum, vreinterpretq_s8_s32(codes), vreinterpretq_s8_s32(input));
  }
};

}  // namespace

constinit const RoundedKernel kNeonDotprodRounded = rounded_kernel<Codes>();
constinit const TileKernel kNeonDotprodDense = exact_dense();

}  // namespace qfuse::kernels
#endif
