#pragma once

#include <arm_neon.h>

#include "kernels/simd/tile.h"

namespace qfuse::kernels {
namespace {

/// Four vectors make the 16 columns that a CodeBlock needs.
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

}  // namespace
}  // namespace qfuse::kernels
