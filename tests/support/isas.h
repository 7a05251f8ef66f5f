#pragma once

#include <vector>

#include "kernels/isa.h"

namespace qfuse::kernels {

#ifdef __x86_64__
extern const IntegerTiles kEmulatedAvx2Tiles, kEmulatedAvxVnniTiles, kEmulatedAvx512bwTiles, kEmulatedAvx512VnniTiles;
#endif

/// What this CPU runs, and then every x86 integer tile again in emulation.
inline std::vector<Isa> native_and_emulated_isas() {
  std::vector<Isa> isas(supported_isas().begin(), supported_isas().end());
#ifdef __x86_64__
  isas.insert(isas.end(), {{"emulated avx2", &kEmulatedAvx2Tiles, &kScalarVectors},
                           {"emulated avx-vnni", &kEmulatedAvxVnniTiles, &kScalarVectors},
                           {"emulated avx512bw", &kEmulatedAvx512bwTiles, &kScalarVectors},
                           {"emulated avx512-vnni", &kEmulatedAvx512VnniTiles, &kScalarVectors}});
#endif
  return isas;
}

}  // namespace qfuse::kernels
