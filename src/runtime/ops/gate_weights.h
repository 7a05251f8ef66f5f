#pragma once

#include "kernels/conv.h"
#include "runtime/operator.h"

namespace qfuse::runtime {

/// The weights of some gates of a recurrent op, in one direction.
class GateWeights {
 public:
  GateWeights() = default;

  /// `count` rows of the float input `index`, which is [directions, gates, depth], from the flat row `first` on.
  static GateWeights of_floats(Call& call, std::size_t index, std::int64_t first, std::int64_t count);

  /// One direction of the 8-bit input `index`, which is [directions, depth, gates]. Input `scales` holds its scales,
  /// and the next one its zero points.
  static GateWeights of_bytes(Call& call, std::size_t index, std::size_t scales, std::int64_t direction);

  /// For 8-bit weights, the rows go through DynamicQuantizeLinear first, all together.
  void multiply(Call& call, const float* rows, std::int64_t count, std::span<const float> bias, float* output) const;

 private:
  kernels::FloatFilter floats_;
  kernels::IntegerFilter integers_;
  QuantParams params_;  // without scales for floats
};

}  // namespace qfuse::runtime
