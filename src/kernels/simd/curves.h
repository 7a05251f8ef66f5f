// Activation functions on xsimd batches, without branches, and without subnormal results, which are slow.
#pragma once

#include <xsimd/xsimd.hpp>

namespace qfuse::kernels {
namespace {

constexpr float kLog2E = 1.44269504F;

/// The coefficients go from the highest power down.
template <class Floats, class... Rest>
Floats polynomial(Floats x, float highest, Rest... rest) {
  Floats result(highest);
  ((result = xsimd::fma(result, x, Floats(rest))), ...);
  return result;
}

/// exp(x) for x <= 0, and 0 where that is about to be subnormal. NaN stays NaN.
template <class Floats>
Floats decay(Floats x) {
  using Ints = xsimd::batch<std::int32_t, typename Floats::arch_type>;
  constexpr float kLowest = -87, kLn2High = 0.693359375F, kLn2Low = -2.12194440e-4F;
  constexpr float kRounder = 0x1.8p23F;  // adding it leaves the nearest integer in the low bits
  const auto vanishes = x < kLowest;
  x = xsimd::select(vanishes, Floats(0.0F), x);
  const Floats shifted = xsimd::fma(x, Floats(kLog2E), Floats(kRounder)), exponent = shifted - kRounder;
  const Floats rest = xsimd::fnma(exponent, Floats(kLn2Low), xsimd::fnma(exponent, Floats(kLn2High), x));
  const Floats series = polynomial(rest, 1.0F / 5040, 1.0F / 720, 1.0F / 120, 1.0F / 24, 1.0F / 6, 0.5F, 1.0F, 1.0F);
  const Ints power = (xsimd::bitwise_cast<std::int32_t>(shifted) << 23) + (127 << 23);
  return xsimd::select(vanishes, Floats(0.0F), series * xsimd::bitwise_cast<float>(power));
}

template <class Floats>
Floats logistic(Floats x) {
  const Floats small = decay(-xsimd::abs(x));
  return xsimd::select(x < 0.0F, small, Floats(1.0F)) / (small + 1.0F);
}

/// 2^power + addend, to a relative 3e-7, in half the steps of decay(). A power of -127 gives 0, and 128 infinity.
template <class Floats>
Floats power_of_two(Floats power, float addend) {
  constexpr float kRounder = 0x1.8p23F + 127;  // leaves the biased exponent in the low bits
  const Floats shifted = power + kRounder, rest = power - (shifted - kRounder);
  const Floats series =
      polynomial(rest, 1.32764722e-3F, 9.67554096e-3F, 5.55071328e-2F, 0.240221197F, 0.693146967F, 1.00000007F);
  return xsimd::fma(series, xsimd::bitwise_cast<float>(xsimd::bitwise_cast<std::int32_t>(shifted) << 23),
                    Floats(addend));
}

/// 1 + exp(-x), or infinity, to a relative 3e-7 * (1 + |x| / 2): enough for a divisor.
template <class Floats>
Floats one_plus_decay(Floats x) {
  return power_of_two(xsimd::min(xsimd::max(x * -kLog2E, Floats(-64.0F)), Floats(128.0F)), 1);
}

/// The normal distribution's tail is exp(-x^2 / 2) times a slowly falling function. The polynomial is a minimax fit
/// of that, with a relative error of 2e-7.
template <class Floats>
Floats gelu(Floats x) {
  const Floats t = 1.0F / xsimd::fma(xsimd::abs(x), Floats(0.3125F), Floats(1.0F));
  const Floats tail = decay(x * x * -0.5F) * t *
                      polynomial(t, 0.0351435436F, -0.134998643F, 0.138904101F, -0.003114552F, 0.10461498F,
                                 0.109924889F, 0.124860476F, 0.124665306F);
  return x * xsimd::select(x < 0.0F, tail, 1.0F - tail);
}

/// (1 + tanh(u)) / 2 is the logistic function of 2u.
template <class Floats>
Floats gelu_tanh(Floats x) {
  constexpr float kLinear = 2 * 0.797884561F, kCubic = kLinear * 0.044715F;
  return x / one_plus_decay(x * polynomial(x * x, kCubic, kLinear));
}

}  // namespace
}  // namespace qfuse::kernels
