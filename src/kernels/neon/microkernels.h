// The micro-kernels for AArch64. Their sources are empty for other CPUs, so every build and linter can take them.
#pragma once

#include "kernels/microkernels.h"

namespace qfuse::kernels {

extern const TileKernel kNeonDense, kNeonDotprodDense, kNeonI8mmDense, kNeonDepthwise;
extern const RoundedKernel kNeonRounded, kNeonDotprodRounded;
extern const VectorKernels kNeonVectors;

}  // namespace qfuse::kernels
