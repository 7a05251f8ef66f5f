#pragma once

#include <optional>
#include <vector>

#include "qfuse/tensor.h"

namespace qfuse::harness {

/// candidate = reference * scale + shift, per channel: what equalization and smoothing do to a float32 tensor.
/// Without scales it changes nothing.
struct ChannelMap {
  bool on_last_axis = false;  // or else on axis 1
  std::vector<float> scales;
  std::vector<float> shifts;

  bool is_identity() const { return scales.empty(); }

  /// The reference's tensor as the candidate would hold it, in the candidate's shape, which has the same size.
  Tensor forward(const Tensor& reference, const Shape& shape) const;
  Tensor backward(const Tensor& candidate) const;
};

struct TensorPair {
  Tensor reference;
  Tensor candidate;
};

/// The map that explains the pairs best, by least squares. It has shifts only if they explain much more. Empty if the
/// channels have too few values to tell a map from error.
std::optional<ChannelMap> fit_channel_map(std::span<const TensorPair> pairs);

/// Of the candidates against the mapped references.
double sqnr_under(const ChannelMap& map, std::span<const TensorPair> pairs);

}  // namespace qfuse::harness
