#include "kernels/isa.h"

#include <algorithm>
#include <vector>
#include <xsimd/config/xsimd_cpuid.hpp>

#if defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
#endif

#include "core/error.h"
#include "kernels/neon/microkernels.h"

namespace qfuse::kernels {
namespace {

constexpr std::string_view kNames[] = {"auto",        "scalar", "avx2",         "avx-vnni", "avx512bw",
                                       "avx512-vnni", "neon",   "neon-dotprod", "neon-i8mm"};

#ifdef __aarch64__
/// Starts from the scalar table, which so supplies any tile that Arm has no code for.
template <const TileKernel& Dense, const RoundedKernel& Rounded>
Isa neon_isa(std::string_view name) {
  static const IntegerTiles tiles = [] {
    IntegerTiles table = kScalarTiles;
    table.dense = Dense;
    table.depthwise = kNeonDepthwise;
    table.rounded = Rounded;
    return table;
  }();
  return {name, &tiles, &kNeonVectors};
}

void add_arm_isas(std::vector<Isa>& isas) {
  isas.push_back(neon_isa<kNeonDense, kNeonRounded>("neon"));
#ifdef __linux__
  if ((getauxval(AT_HWCAP) & HWCAP_ASIMDDP) == 0) return;
  isas.push_back(neon_isa<kNeonDotprodDense, kNeonDotprodRounded>("neon-dotprod"));
  if (getauxval(AT_HWCAP2) & HWCAP2_I8MM) isas.push_back(neon_isa<kNeonI8mmDense, kNeonDotprodRounded>("neon-i8mm"));
#endif
}
#endif

std::vector<Isa> detect() {
  std::vector<Isa> isas{{"scalar", &kScalarTiles, &kScalarVectors}};
#ifdef __x86_64__
  const auto cpu = xsimd::available_architectures();
  const bool avx2 = cpu.fma3_avx2, avx512 = avx2 && cpu.avx512bw && cpu.avx512dq && cpu.avx512cd;
  if (avx2) isas.push_back({"avx2", &kAvx2Tiles, &kAvx2Vectors});
  if (avx2 && cpu.avxvnni) isas.push_back({"avx-vnni", &kAvxVnniTiles, &kAvx2Vectors});
  if (avx512) isas.push_back({"avx512bw", &kAvx512bwTiles, &kAvx512bwVectors});
  if (avx512 && cpu.avx512vnni_bw) isas.push_back({"avx512-vnni", &kAvx512VnniTiles, &kAvx512bwVectors});
#elif defined(__aarch64__)
  add_arm_isas(isas);
#endif
  return isas;
}

}  // namespace

std::span<const Isa> supported_isas() {
  static const std::vector<Isa> isas = detect();
  return isas;
}

const Isa& find_isa(std::string_view name) {
  if (name == "auto") return supported_isas().back();
  std::vector<std::string_view> available;
  for (const Isa& isa : supported_isas()) {
    if (isa.name == name) return isa;
    available.push_back(isa.name);
  }
  if (std::ranges::count(kNames, name) == 0) {
    fail_input("unknown instruction set \"{}\"; expected one of {}", name, listed(kNames));
  }
  fail_unsupported("this CPU lacks the instruction set {}; it has {}", name, listed(available));
}

}  // namespace qfuse::kernels
