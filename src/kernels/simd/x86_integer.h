// What the x86 integer tiles share. The tests compile them a second time against SIMDe, with QFUSE_EMULATE_X86,
// so that a CPU can check the paths that it lacks.
#pragma once

#ifdef QFUSE_EMULATE_X86
#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512/cvt.h>
#include <simde/x86/avx512/dpbusd.h>
#include <simde/x86/avx512/dpwssd.h>
#include <simde/x86/avx512/madd.h>
#include <simde/x86/avx512/maddubs.h>
#include <simde/x86/avx512/permutexvar.h>
#include <simde/x86/avx512/set1.h>
#include <simde/x86/avx512/unpackhi.h>
#include <simde/x86/avx512/unpacklo.h>
#else
#include <immintrin.h>
#endif

#include "kernels/simd/rounded_kernel.h"
#include "kernels/simd/shortcuts.h"

namespace qfuse::kernels {
namespace {

/// `Types` names a register as int32 lanes (`Vector`), as uint32, int16 and float lanes, and as the intrinsics take it.
///
/// Sums have the lane type of the instructions that update them. Held as __m512i or an xsimd batch, whose lanes are
/// 64 bits to the compiler, GCC copies each one to another register on every step.
template <class Types>
struct IntegerVector {
  using Vector = typename Types::Vector;
  using Unsigned = typename Types::Unsigned;
  using Shorts = typename Types::Shorts;
  using Floats = typename Types::Floats;
  using Register = typename Types::Register;
  static constexpr int kLanes = sizeof(Vector) / 4;

  static Register raw(Vector vector) { return __builtin_bit_cast(Register, vector); }
  static Vector lanes(Register vector) { return __builtin_bit_cast(Vector, vector); }
  static Vector broadcast(const std::byte* step) { return Vector{} + load_raw<std::int32_t>(step); }

  static Vector wrapping_add(Vector sum, Register addend) {
    return __builtin_bit_cast(Vector, __builtin_bit_cast(Unsigned, sum) + __builtin_bit_cast(Unsigned, addend));
  }

#ifdef QFUSE_EMULATE_X86  // what SIMDe lacks, or rounds twice
  static Shorts widen_to_shorts(const std::byte* bytes) {
    Shorts result;
    for (int i = 0; i < 2 * kLanes; ++i) result[i] = static_cast<std::uint8_t>(bytes[i]);
    return result;
  }

  static Floats fma(Floats a, Floats b, Floats c) {
    for (int i = 0; i < kLanes; ++i) c[i] = __builtin_fmaf(a[i], b[i], c[i]);
    return c;
  }
#endif
};

}  // namespace
}  // namespace qfuse::kernels
