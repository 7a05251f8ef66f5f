// GPTQ: rounds weights so that their errors cancel on the inputs that they really get.
//
// With the Hessian H = X Xᵀ + λI = L Lᵀ, the squared error of moving a row of weights by e, on patches X whose outputs
// lack the residual r, is |Lᵀe - L⁻¹X r|² plus a constant. Rounding the columns from the last to the first lets each
// take up what the earlier ones missed. The residual adds a least-squares fit for the error of the layers before.
#pragma once

#include "calibrate/fit/hessian.h"
#include "formats/blocked_weight.h"

namespace qfuse::calibrate {

/// The values that each weight may take: `step` times a code of `number` from `low` to `high`. Each matrix has a column
/// per output channel, and a row per block of weights.
struct Grid {
  Matrix step;
  Matrix low;
  Matrix high;
  std::int64_t block_size;
  bool paired = false;  // weights (2i, 2i + 1) obey the pair rule
  const formats::NumberFormat* number = formats::number_formats().data();
};

/// Of `count` channels from `first` on.
Grid grid_of(const formats::BlockedWeight& blocks, std::int64_t first, std::int64_t count);

struct RoundingProblem {
  MatrixView patches;  // a row per weight of a channel, and a column per patch
  MatrixView weights;  // a row per output channel
  Matrix residuals;    // a row per output channel: what the float weights miss on each patch
  Grid grid;
  /// Then moves single weights while that lowers the error.
  bool thorough = false;
  /// A thorough search may also change each channel's step. Only for a grid of one block.
  bool free_steps = false;
  /// A longer row is fitted in stretches, since the time grows with the cube of their length.
  std::int64_t longest_stretch = 2304;
};

struct Rounded {
  Matrix integers;  // a row per output channel
  Matrix step;      // the grid's, unless a better one was found
  /// Per output channel, the mean square of what rounding added to an output.
  std::vector<double> noise;
};

Rounded gptq(kernels::Context& context, RoundingProblem problem);

/// For inputs that are known only by their Hessian. The weights and the integers have a row per output channel.
Matrix gptq(kernels::Context& context, const Hessian& hessian, const MatrixView& weights, const Grid& grid,
            Matrix goal);

}  // namespace qfuse::calibrate
