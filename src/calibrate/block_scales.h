// Weights with a scale per block: the search for a block's parameters, and rounding a whole matrix with it.
#pragma once

#include "calibrate/fit/matrix.h"
#include "formats/blocked_weight.h"

namespace qfuse::calibrate {

/// The positive scale, and the zero point if the format has one, with the least squared error among a few grids
/// that clip more and more. None is worse than the grid that spans the values. `importances`, if given, weigh each
/// value's squared error. Throws InputError for NaN or infinity.
formats::BlockParams search_block(std::span<const float> values, const formats::BlockFormat& format,
                                  std::span<const float> importances = {});

/// Rounds a float32 matrix to nearest, with search_block() for every block. It reads the matrix once, and needs no
/// memory but the result. `channel_axis` is 0 or 1, and `importances` run along the other axis.
formats::BlockedWeight encode_blocks(const kernels::Context& context, const Tensor& matrix, std::size_t channel_axis,
                                     const formats::BlockFormat& format, std::span<const float> importances = {});

/// The same for a row per output channel.
formats::BlockedWeight encode_blocks(const kernels::Context& context, const MatrixView& matrix,
                                     const formats::BlockFormat& format, std::span<const float> importances = {});

}  // namespace qfuse::calibrate
