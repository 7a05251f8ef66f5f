// What convolutions and pools share: their window attributes, and the channels-last layout of their kernels.
#pragma once

#include "kernels/window.h"
#include "runtime/operator.h"

namespace qfuse::runtime {

enum class AutoPad { notset, same_upper, same_lower, valid };

class WindowAttributes {
 public:
  WindowAttributes(Setup& setup, bool has_ceil_mode);

  /// Empty if the node leaves it to its weight.
  const Shape& kernel_shape() const { return kernel_shape_; }
  AutoPad auto_pad() const { return auto_pad_; }

  /// The attributes for an image of shape [batch, spatial..., channels]. Outputs and automatic padding are not set.
  kernels::Window describe(const Shape& image, const Shape& kernel) const;

  /// The same, with them set as for a convolution or pool.
  kernels::Window slide(const Shape& image, const Shape& kernel) const;

 private:
  Shape kernel_shape_, strides_, dilations_, pads_;
  AutoPad auto_pad_;
  bool is_pool_, ceil_mode_;
};

/// The distance from a window's first tap to just past its last.
inline std::int64_t span_of(const kernels::WindowAxis& axis) { return (axis.kernel - 1) * axis.dilation + 1; }

/// [batch, spatial..., channels]
Shape output_shape(const kernels::Window& window, std::int64_t channels);

/// `run` takes input 0 and gives output 0 with their channels last. Unless the node is marked so, they are
/// transposed around it.
Operator on_channels_last(Setup& setup, Operator run);

/// The `create` of a class whose call operator works channels-last.
template <class Op>
Operator create_on_images(Setup& setup) {
  return on_channels_last(setup, Op(setup));
}

}  // namespace qfuse::runtime
