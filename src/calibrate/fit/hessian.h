// The Hessian of a layer's squared error, X Xᵀ + damping, factorized for GPTQ.
#pragma once

#include "calibrate/fit/matrix.h"

namespace qfuse::calibrate {

/// Its matrices have the inputs sorted, so that the strongest comes last and is rounded first.
class Hessian {
 public:
  /// It reads the lower triangle of `gram`. `damping` has a positive value for each input.
  Hessian(const kernels::Context& context, const Matrix& gram, std::span<const float> damping, bool keeps_damped);

  const std::vector<std::int64_t>& order() const { return order_; }
  /// Cholesky's L, with zeros above the diagonal.
  const Matrix& factor() const { return factor_; }
  /// L Lᵀ. Empty unless it was to be kept.
  const Matrix& damped() const { return damped_; }

  /// For each input in the layer's own order: what an error in its weights costs once the others have taken it up.
  std::vector<float> pivots() const;

  /// For a matrix with a row per input.
  Matrix sorted(const Matrix& matrix) const;

  /// L⁻¹ X r, from X r over each half of the patches. A least-squares fit also learns its residuals' chance, and each
  /// later layer would add to that. So it is kept as far as the halves agree.
  Matrix goal(const kernels::Context& context, const Matrix& first_half, const Matrix& second_half) const;

 private:
  std::vector<std::int64_t> order_;
  Matrix factor_, damped_;
};

}  // namespace qfuse::calibrate
