// The samples that later passes need, since the data is read only once.
#pragma once

#include "calibrate/spool.h"

namespace qfuse::pipeline {

struct StoredSample {
  calibrate::Spooled inputs;
  calibrate::Spooled results;        // of the float model; empty where they were too large to keep
  std::vector<double> powers;        // of each part of the outputs
  std::vector<std::int64_t> labels;  // of the rows of the first output
};

/// Keeps an even spread of a stream of unknown length.
class SampleStore {
 public:
  SampleStore(calibrate::Spool& spool, std::size_t capacity, bool holds_out)
      : spool_(spool), capacity_(capacity), holds_out_(holds_out) {}

  /// Copies the tensors, if it keeps them.
  void offer(const std::vector<Tensor>& inputs, std::vector<double> powers, std::vector<std::int64_t> labels,
             const std::vector<Tensor>& results = {});

  const std::vector<StoredSample>& all() const { return samples_; }

  using Side = calibrate::Spooled StoredSample::*;

  /// With few samples, none is held out.
  std::vector<calibrate::Spooled> for_fitting(Side side = &StoredSample::inputs) const;
  std::vector<calibrate::Spooled> held_out(Side side = &StoredSample::inputs) const;

  /// For gradients: an even spread, and those in which a part is strongest, as where a detector finds something.
  std::vector<calibrate::Spooled> most_informative(std::size_t count) const;

 private:
  bool is_held_out(std::size_t index) const;

  calibrate::Spool& spool_;
  std::size_t capacity_;
  bool holds_out_;
  std::size_t offered_ = 0;
  std::size_t stride_ = 1;
  std::vector<StoredSample> samples_;
};

/// At most `count`, evenly spread.
std::vector<calibrate::Spooled> spread_of(const std::vector<calibrate::Spooled>& samples, std::size_t count);

}  // namespace qfuse::pipeline
