#pragma once

#include <arm_neon.h>

#include "kernels/simd/rounded_kernel.h"

namespace qfuse::kernels {
namespace {

struct NeonIntegers {
  using Vector = int32x4_t;
  static constexpr int kLanes = 4, kVectors = 4;

  /// The four bytes at `address`, in each lane.
  static uint8x16_t broadcast(const std::byte* address) {
    return vreinterpretq_u8_u32(vdupq_n_u32(load_raw<std::uint32_t>(address)));
  }

  /// The four uint8 at `address`, as 16 bits each.
  static int16x4_t widen(const std::byte* address) {
    return vreinterpret_s16_u16(vget_low_u16(vmovl_u8(vget_low_u8(broadcast(address)))));
  }
};

/// All that rounded_kernel.h takes but `accumulate`, which multiplies int8 by int8.
struct NeonCodes {
  using Vector = int32x4_t;
  using Unsigned = uint32x4_t;
  using Floats = float32x4_t;
  static constexpr int kLanes = NeonIntegers::kLanes, kVectors = NeonIntegers::kVectors, kRows = 5;
  static constexpr bool kSignsCodes = true;

  static Vector broadcast(const std::byte* step) { return vreinterpretq_s32_u8(NeonIntegers::broadcast(step)); }
  static Vector widen(const std::byte* bytes, std::ptrdiff_t vector) {
    return vmovl_s16(NeonIntegers::widen(bytes + vector * kLanes));
  }
  static Vector times(Vector bytes, Vector numbers) { return vmulq_s32(bytes, numbers); }
  static Floats fma(Floats a, Floats b, Floats c) { return vfmaq_f32(c, a, b); }
};

}  // namespace
}  // namespace qfuse::kernels
