#pragma once

#include <optional>
#include <vector>

#include "qfuse/tensor.h"

namespace qfuse::metrics {

/// The position of the greatest score in each row. Rows lie along the last axis that is longer than 1.
/// Empty if there is no such axis.
std::vector<std::int64_t> top_classes(const Tensor& scores);

/// The log of the sum of the exponentials: what a softmax subtracts.
double log_sum_exp(std::span<const float> logits);

/// The divergence of the softmax of `logits` from the reference's: the mean over those rows, in nats, or 0 without
/// any. Infinite if a NaN came. Throws InputError if the shapes differ.
double kl_divergence(const Tensor& reference_logits, const Tensor& logits);

/// How far one output is from its reference, pooled over all samples.
class ErrorAccumulator {
 public:
  /// Throws InputError if the ranks or the kinds of element differ. Lengths may depend on the data, as after
  /// NonMaxSuppression; a sample in which they differ is only counted.
  void add(const Tensor& reference, const Tensor& actual);

  std::size_t skipped() const { return skipped_; }

  /// NaN if no finite value could be compared, and infinite without any error. Where both have the same NaN or
  /// infinity, that place does not count; any other value that is not finite makes it minus infinity.
  double sqnr_db() const;
  double cosine() const;
  double signal() const { return signal_; }
  std::size_t row_length() const { return row_length_; }
  double noise() const { return noise_; }
  double max_error() const;

  /// In percent. Empty for an output that has no rows of scores.
  std::optional<double> top1_agreement() const;

 private:
  double signal_ = 0;
  double noise_ = 0;
  double actual_power_ = 0;
  double product_ = 0;
  double max_error_ = 0;
  bool broken_ = false;
  bool compared_ = false;
  std::size_t skipped_ = 0;
  std::size_t row_length_ = 0;
  std::size_t rows_ = 0;
  std::size_t agreeing_rows_ = 0;
};

/// The figures that read an output's rows as scores of classes. They cost more than ErrorAccumulator's.
class ScoreAccumulator {
 public:
  /// Passes over integers, and samples whose shapes differ. Rows that sum to 1 count as probabilities, others as
  /// logits.
  void add(const Tensor& reference, const Tensor& actual);

  /// The percentage of rows in which the reference's best class is among the best five. Empty up to five classes.
  std::optional<double> top5_agreement() const;
  std::optional<double> kl_divergence() const;

 private:
  double divergence_ = 0;
  std::size_t rows_ = 0;
  std::size_t long_rows_ = 0;
  std::size_t agreeing_rows_ = 0;
};

}  // namespace qfuse::metrics
