// Sliding windows over channels-first images, for code that needs to know where each value comes from.
#pragma once

#include "runtime/ops/image.h"

namespace qfuse::runtime {

/// A tap of a window that lies inside the image. Both indices are row-major.
struct WindowTap {
  std::int64_t in_kernel;
  std::int64_t in_plane;
};

/// The windows on an image of shape [batch, channels, spatial...], which are the same in each of its planes.
class PlaneWindows {
 public:
  PlaneWindows(const WindowAttributes& attributes, const Shape& image, const Shape& kernel);

  /// [batch, channels, windows along each axis...]
  const Shape& pooled_shape() const { return pooled_shape_; }
  std::int64_t planes() const { return pooled_shape_[0] * pooled_shape_[1]; }
  std::int64_t plane_size() const { return plane_size_; }
  std::int64_t count() const { return count_; }
  const std::vector<kernels::WindowAxis>& axes() const { return axes_; }

  /// In row-major order of the kernel. Valid until the next call.
  std::span<const WindowTap> taps_of(std::int64_t window) const;

  /// Calls `visit(plane, window, taps)` for each window of each plane.
  void for_each(FunctionRef<void(std::int64_t, std::int64_t, std::span<const WindowTap>)> visit) const;

 private:
  std::vector<kernels::WindowAxis> axes_;
  Shape pooled_shape_;
  std::int64_t plane_size_, count_;
  mutable std::vector<WindowTap> taps_, outer_;
};

/// The windows of a pool, or of a Conv with a constant weight.
PlaneWindows windows_of(const ir::Node& node, const Shape& image);

/// The axes after batch and channels. Throws InputError if there are none.
Shape spatial_shape(const Shape& image);

}  // namespace qfuse::runtime
