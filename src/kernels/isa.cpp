#include "kernels/isa.h"

#include <algorithm>
#include <vector>
#include <xsimd/config/xsimd_cpuid.hpp>

#include "core/error.h"

namespace qfuse::kernels {
namespace {

constexpr std::string_view kNames[] = {"auto", "scalar", "avx2", "avx-vnni", "avx512bw", "avx512-vnni"};

std::vector<Isa> detect() {
  std::vector<Isa> isas{{"scalar", &kScalarTiles, &kScalarVectors}};
#ifdef __x86_64__
  const auto cpu = xsimd::available_architectures();
  const bool avx2 = cpu.fma3_avx2, avx512 = avx2 && cpu.avx512bw && cpu.avx512dq && cpu.avx512cd;
  if (avx2) isas.push_back({"avx2", &kAvx2Tiles, &kAvx2Vectors});
  if (avx2 && cpu.avxvnni) isas.push_back({"avx-vnni", &kAvxVnniTiles, &kAvx2Vectors});
  if (avx512) isas.push_back({"avx512bw", &kAvx512bwTiles, &kAvx512bwVectors});
  if (avx512 && cpu.avx512vnni_bw) isas.push_back({"avx512-vnni", &kAvx512VnniTiles, &kAvx512bwVectors});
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
