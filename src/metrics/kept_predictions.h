// A language model's logits take megabytes for each token, and a few hundred of them give the divergence as well.
#pragma once

#include "qfuse/tensor.h"

namespace qfuse::metrics {

/// Of each row, the reference's likeliest tokens and a draw from the others, which stands for all of those.
struct KeptPredictions {
  /// `count` is even, and less than the length of a row of logits.
  KeptPredictions(const Tensor& reference, std::int64_t count);

  /// The kept logits, shifted so that the softmax gives each the share that it stands for. Logits of another shape than
  /// the reference's stay as they are.
  Tensor of(const Tensor& logits) const;

  Shape shape;
  Tensor tokens, shifts;
};

}  // namespace qfuse::metrics
