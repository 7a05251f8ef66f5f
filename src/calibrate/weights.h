// The grid that a weight is rounded to, and rounding to its nearest point.
#pragma once

#include "kernels/context.h"
#include "qdq/plan.h"

namespace qfuse::calibrate {

struct WeightScheme {
  ElementType type = ElementType::int8;  // int8 is symmetric; uint8 is asymmetric; int4
  bool per_channel = true;
  bool seven_bits = false;  // int8 within -63..63, which is safe however a runtime pairs the weights

  bool paired = true;  // int8 obeys the pair rule

  std::int64_t block_size = 0;  // if not 0, a matrix has a scale for each block of this many inputs

  bool obeys_pair_rule() const { return paired && type == ElementType::int8; }
  IntegerRange limits() const;
  qdq::BlockFormat block_format() const;
};

/// A weight as one row per output channel, each in the order in which ONNX Runtime's kernels walk it: tap by tap, and
/// within a tap channel by channel.
class Filters {
 public:
  explicit Filters(const qdq::Product& product);

  const Tensor& rows() const { return rows_; }

  /// Neighbours (2i, 2i + 1) within each stretch of this length are added in 16 bits. 1 where none are.
  std::int64_t paired_length() const { return paired_length_; }

  /// Takes a tensor that is laid out as rows() back to the layout of the weight.
  Tensor restored(const Tensor& rows) const;

 private:
  Shape order_;
  Tensor rows_;
  std::int64_t paired_length_ = 1;
};

/// A channel's scale is the finest at which its weights fit their type, no pair can saturate, and the bias fits int32
/// at the input's scale times it.
///
/// Given the `importances` of a row's columns (one list per group), a few weights may instead be left to clip, where
/// the finer step gains more. At 4 bits that is so anyway.
QuantParams weight_grid(const kernels::Context& context, const qdq::Product& product, const Filters& filters,
                        WeightScheme scheme, std::span<const float> importances = {});

qdq::ProductPlan round_to_nearest(const kernels::Context& context, const qdq::Product& product, WeightScheme scheme);

}  // namespace qfuse::calibrate
