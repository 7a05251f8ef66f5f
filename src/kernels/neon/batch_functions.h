// Makes xsimd's functions give on NEON what they give on x86, which the shared micro-kernels count on. Include this
// first.
#pragma once

#include <xsimd/xsimd.hpp>

namespace xsimd {

/// xsimd's own quotient and square root refine an estimate, and miss the nearest float.
template <>
XSIMD_INLINE batch<float, neon64>& batch<float, neon64>::operator/=(const batch& other) noexcept {
  return *this = vdivq_f32(*this, other);
}

template <>
XSIMD_INLINE batch<float, neon64> sqrt(const batch<float, neon64>& x) noexcept {
  return vsqrtq_f32(x);
}

/// xsimd's own rounds twice.
template <>
XSIMD_INLINE batch<float, neon64> fnma(const batch<float, neon64>& x, const batch<float, neon64>& y,
                                       const batch<float, neon64>& z) noexcept {
  return vfmsq_f32(z, x, y);
}

/// As std::max and std::min, these give `x` if either is NaN. NEON's instructions give NaN.
template <>
XSIMD_INLINE batch<float, neon64> max(const batch<float, neon64>& x, const batch<float, neon64>& y) noexcept {
  return vbslq_f32(vcltq_f32(x, y), y, x);
}

template <>
XSIMD_INLINE batch<float, neon64> min(const batch<float, neon64>& x, const batch<float, neon64>& y) noexcept {
  return vbslq_f32(vcltq_f32(y, x), y, x);
}

}  // namespace xsimd
