// Sliding windows over channels-last images of any rank: what convolution and pooling share.
#pragma once

#include <vector>

#include "kernels/context.h"

namespace qfuse::kernels {

struct WindowAxis {
  std::int64_t input = 1;
  std::int64_t output = 1;
  std::int64_t kernel = 1;
  std::int64_t stride = 1;
  std::int64_t dilation = 1;
  std::int64_t pad_begin = 0;
  std::int64_t pad_end = 0;  // as declared; with ceil_mode the last window reaches further
};

/// Without axes, the windows are the rows of a matrix.
struct Window {
  std::int64_t batch = 1;
  std::vector<WindowAxis> axes;

  std::int64_t output_pixels() const;
  std::int64_t taps() const;
};

/// The most windows that a micro-kernel gets in one call.
inline constexpr int kMaxBlockRows = 64;

/// An image whose padding is really in memory, so that every window has its taps at the same offsets. That costs
/// at most one copy of the image, where im2col costs one per tap, and spares the micro-kernels all edge cases.
class PaddedImage {
 public:
  struct Source {
    const std::byte* pixels;
    std::int64_t pixel_bytes;
    std::uint32_t fill;      // four bytes of padding
    bool flip_sign = false;  // turns int8 into uint8 by adding 128
    bool overread = false;   // the micro-kernels read one byte before a pixel, or up to kOverreadBytes after it
  };

  /// Copies into the context's scratch memory, unless the image serves as it is.
  PaddedImage(Context& context, const Window& window, const Source& source);

  /// Byte offsets from the start of a window, in row-major order of the kernel.
  std::vector<std::ptrdiff_t> tap_offsets() const;

  const std::byte* end() const { return origin_ + window_.batch * strides_[0]; }

  /// Writes the addresses of `count` windows, from output pixel `first` on.
  void locate(std::int64_t first, int count, const std::byte** windows) const;

 private:
  void copy_slab(const Source& source, std::size_t axis, const std::byte* from, std::byte* to, std::int64_t begin,
                 std::int64_t end) const;

  const Window& window_;
  std::vector<std::int64_t> strides_;         // in bytes: of an image, then of each axis
  std::vector<std::int64_t> source_strides_;  // the same without padding
  const std::byte* origin_;
  bool is_dense_ = false;  // each pixel starts a window
};

}  // namespace qfuse::kernels
