// What the ops that read between pixels share: which pixels a position blends, and by what weights.
#pragma once

#include <span>
#include <vector>

#include "qfuse/tensor.h"

namespace qfuse::runtime {

struct Tap {
  std::int64_t index;
  float weight;
};

/// The weight of a pixel as a function of its distance from the position.
struct Filter {
  bool cubic = false;
  float cubic_coefficient = -0.75F;
  float scale = 1;  // below 1 it widens the filter, against aliasing

  /// Replaces `taps` by those of nonzero weight, in ascending order. They may lie outside the image.
  void taps_around(float position, std::vector<Tap>& taps) const;
};

/// A position that is safe to convert to an index. NaN counts as far outside the image.
float bounded_position(float position);

/// The taps of a position in an image of any rank, built up one axis at a time, outermost first.
class Stencil {
 public:
  void reset() { taps_.assign(1, {0, 1}); }

  /// Taps outside [0, length) read zero, so they are dropped.
  void add_axis(std::int64_t length, std::span<const Tap> taps);

  /// The indices are row-major over the axes added.
  std::span<const Tap> taps() const { return taps_; }

 private:
  std::vector<Tap> taps_, outer_, axis_;
};

/// `values` in float32, or in float64 if float32 cannot hold their type.
Tensor blendable(const Tensor& values);

/// The way back from blendable(). Integers round to nearest and saturate.
Tensor restored(const Tensor& blended, ElementType type);

}  // namespace qfuse::runtime
