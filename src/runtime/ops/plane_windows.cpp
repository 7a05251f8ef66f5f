#include "runtime/ops/plane_windows.h"

#include "core/shape.h"

namespace qfuse::runtime {

Shape spatial_shape(const Shape& image) {
  if (image.size() < 3) fail_input("expected an input of 3 or more axes, found the shape {}", shape_text(image));
  return {image.begin() + 2, image.end()};
}

PlaneWindows::PlaneWindows(const WindowAttributes& attributes, const Shape& image, const Shape& kernel)
    : plane_size_(element_count(spatial_shape(image))) {
  Shape channels_last = image;
  std::rotate(channels_last.begin() + 1, channels_last.begin() + 2, channels_last.end());
  axes_ = attributes.slide(channels_last, kernel).axes;
  pooled_shape_ = {image[0], image[1]};
  for (const kernels::WindowAxis& axis : axes_) pooled_shape_.push_back(axis.output);
  count_ = element_count(spatial_shape(pooled_shape_));
}

void PlaneWindows::for_each(FunctionRef<void(std::int64_t, std::int64_t, std::span<const WindowTap>)> visit) const {
  // Enough planes to repay finding a window's taps, and few enough for their rows to stay in the cache.
  constexpr std::int64_t kPlanesAtOnce = 16;
  std::vector<WindowTap> taps, scratch;
  for (std::int64_t first = 0; first < planes() && count_ > 0; first += kPlanesAtOnce) {
    const std::int64_t end = std::min(first + kPlanesAtOnce, planes());
    for (std::int64_t window = 0; window < count_; ++window) {
      find_taps(window, taps, scratch);
      for (std::int64_t plane = first; plane < end; ++plane) visit(plane, window, taps);
    }
  }
}

void PlaneWindows::find_taps(std::int64_t window, std::vector<WindowTap>& taps, std::vector<WindowTap>& scratch) const {
  taps.assign(1, {0, 0});
  std::int64_t inner_windows = count_;
  for (const kernels::WindowAxis& axis : axes_) {
    inner_windows /= axis.output;
    const std::int64_t start = window / inner_windows % axis.output * axis.stride - axis.pad_begin;
    const auto taps_before = [&](std::int64_t position) {
      return std::min(axis.kernel, divide_up(std::max<std::int64_t>(position - start, 0), axis.dilation));
    };
    const std::int64_t first = taps_before(0), end = taps_before(axis.input);
    std::swap(taps, scratch);
    taps.clear();
    for (const WindowTap& outer : scratch) {
      for (std::int64_t tap = first; tap < end; ++tap)
        taps.push_back(
            {outer.in_kernel * axis.kernel + tap, outer.in_plane * axis.input + start + tap * axis.dilation});
    }
  }
}

}  // namespace qfuse::runtime
