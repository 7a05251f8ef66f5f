#include "kernels/neon/microkernels.h"

#ifdef __aarch64__
#include "kernels/neon/batch_functions.h"
#include "kernels/simd/all_kernels.h"

namespace qfuse::kernels {
namespace {

struct Neon {
  using Arch = xsimd::neon64;
  static constexpr int kRows = 5, kVectors = 4;

  static int32x4_t widen(const std::byte* address, bool is_signed) {
    const uint8x8_t bytes = vreinterpret_u8_u32(vdup_n_u32(load_raw<std::uint32_t>(address)));
    const int16x8_t halves = is_signed ? vmovl_s8(vreinterpret_s8_u8(bytes)) : vreinterpretq_s16_u16(vmovl_u8(bytes));
    return vmovl_s16(vget_low_s16(halves));
  }

  static void narrow(int32x4_t values, std::byte* address) {
    const uint8x8_t bytes = vqtbl1_u8(vreinterpretq_u8_s32(values), vcreate_u8(0x0c080400));
    const std::uint32_t word = vget_lane_u32(vreinterpret_u32_u8(bytes), 0);
    __builtin_memcpy(address, &word, sizeof word);
  }

  /// An instruction takes 64 entries, and leaves a lane as it is if its index is beyond them.
  class Table {
   public:
    explicit Table(const std::byte* entries) { __builtin_memcpy(parts_, entries, sizeof parts_); }

    uint8x16_t operator()(uint8x16_t bytes) const {
      uint8x16_t result = vqtbl4q_u8(parts_[0], bytes);
      for (int part = 1; part < 4; ++part)
        result = vqtbx4q_u8(result, parts_[part], vsubq_u8(bytes, vdupq_n_u8(64 * part)));
      return result;
    }

   private:
    uint8x16x4_t parts_[4];
  };

  static float32x4_t greater_or_second(float32x4_t a, float32x4_t b) { return vbslq_f32(vcgtq_f32(a, b), a, b); }
  static float32x4_t lesser_or_second(float32x4_t a, float32x4_t b) { return vbslq_f32(vcltq_f32(a, b), a, b); }
};

}  // namespace

constinit const VectorKernels kNeonVectors = vector_kernels<Neon>();

}  // namespace qfuse::kernels
#endif
