#pragma once

#include <map>

#include "qfuse/tensor.h"

namespace qfuse::metrics {

/// Signal and error power alone: quick enough for every tensor of a model.
struct Deviation {
  double signal = 0;
  double noise = 0;

  /// Only the order of the elements counts, not the shape. A tensor of another size counts as wholly lost. As in
  /// ErrorAccumulator, a NaN or infinity that came or went makes the error infinite.
  void add(const Tensor& reference, const Tensor& actual);

  double sqnr_db() const;
};

double sqnr_between(const Tensor& reference, const Tensor& actual);

/// The same for all the outputs of a model.
class OutputDeviation {
 public:
  /// `actual` may be empty, for a run that failed.
  void add(std::span<const Tensor> reference, std::span<const Tensor> actual);

  /// For one output alone.
  void add(std::size_t output, const Tensor& reference, const Tensor& actual) {
    outputs_[output].add(reference, actual);
  }

  /// Of the worst output. Infinite before the first sample.
  double sqnr_db() const;

 private:
  std::map<std::size_t, Deviation> outputs_;
};

/// Error power over signal power. Errors from several sources add up in this form. It is always finite.
double noise_ratio(double sqnr_db);

}  // namespace qfuse::metrics
