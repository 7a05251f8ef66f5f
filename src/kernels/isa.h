#pragma once

#include <span>
#include <string_view>

#include "kernels/microkernels.h"

namespace qfuse::kernels {

/// An instruction set, as the micro-kernels compiled for it. Integer results are the same on all of them.
struct Isa {
  std::string_view name;
  const IntegerTiles* tiles;
  const VectorKernels* vectors;
};

/// Those that this CPU runs, from the scalar reference to the fastest.
std::span<const Isa> supported_isas();

/// "auto" is the fastest. Throws InputError for an unknown name, and UnsupportedError if the CPU lacks it.
const Isa& find_isa(std::string_view name);

}  // namespace qfuse::kernels
