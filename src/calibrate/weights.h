// The grid that a weight is rounded to, and rounding to its nearest point.
#pragma once

#include "kernels/context.h"
#include "qdq/plan.h"

namespace qfuse::calibrate {

/// A weight as one row per output channel, each in the order in which ONNX Runtime's kernels walk it: tap by tap, and
/// within a tap channel by channel.
class Filters {
 public:
  explicit Filters(const qdq::Layer& layer);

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
QuantParams weight_grid(const kernels::Context& context, const qdq::Layer& layer, const Filters& filters,
                        formats::WeightFormat format, std::span<const float> importances = {});

qdq::LayerPlan round_to_nearest(const kernels::Context& context, const qdq::Layer& layer, formats::WeightFormat format);

}  // namespace qfuse::calibrate
