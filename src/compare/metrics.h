#pragma once

#include <optional>
#include <vector>

#include "qfuse/tensor.h"

namespace qfuse::metrics {

/// The position of the greatest score in each row. Rows lie along the last axis that is longer than 1.
/// Empty if there is no such axis.
std::vector<std::int64_t> top_classes(const Tensor& scores);

/// How far one output is from its reference, pooled over all samples.
class ErrorAccumulator {
 public:
  /// Throws InputError if the ranks or the kinds of element differ. Lengths may depend on the data, as after
  /// NonMaxSuppression; a sample in which they differ is only counted.
  void add(const Tensor& reference, const Tensor& actual);

  std::size_t skipped() const { return skipped_; }

  /// NaN if every sample was skipped, and infinite without any error. Where both have the same NaN or infinity, that
  /// place does not count; any other value that is not finite makes it minus infinity.
  double sqnr_db() const;
  double cosine() const;

  /// In percent. Empty for an output that has no rows of scores.
  std::optional<double> top1_agreement() const;

 private:
  double signal_ = 0;
  double noise_ = 0;
  double actual_power_ = 0;
  double product_ = 0;
  bool broken_ = false;
  bool compared_ = false;
  std::size_t skipped_ = 0;
  std::size_t rows_ = 0;
  std::size_t agreeing_rows_ = 0;
};

}  // namespace qfuse::metrics
