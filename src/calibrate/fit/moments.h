// The sums that GPTQ needs of a matrix layer's inputs, over any number of tokens, in memory that does not grow with
// them. The products are taken on 8-bit integers, four times as fast as in float. That noise is far under the damping.
#pragma once

#include <array>
#include <optional>

#include "calibrate/fit/matrix.h"

namespace qfuse::calibrate {

/// A few of a transformer's tokens carry huge values, which its norms then scale away. They must not decide the fit for
/// all the others, so this lowers their `factors`. A token that is not finite gets 0.
void damp_outliers(const kernels::Context& context, const MatrixView& tokens, std::span<float> factors);

class Moments {
 public:
  /// With `weights`, which have a row per output channel, it also correlates the inputs with what those miss.
  Moments(const kernels::Context& context, std::int64_t inputs, std::optional<MatrixView> weights);

  /// Whole tokens, and with weights also what the layer should give for them. `half` is 0, and later 1.
  void add(std::span<const float> inputs, std::span<const float> targets, std::size_t half);
  /// After the last add().
  void finish();

  std::int64_t tokens = 0;
  Matrix gram;                         // the lower triangle of X Xᵀ
  std::array<Matrix, 2> correlations;  // X r of each half, with a row per input; empty without weights

 private:
  void flush();

  const kernels::Context& context_;
  std::optional<MatrixView> weights_;
  Matrix inputs_, targets_;  // a row per token that waits
  std::int64_t waiting_ = 0;
  std::size_t half_ = 0;
};

}  // namespace qfuse::calibrate
