#include "runtime/ops/plane_windows.h"

#include "core/shape.h"
#include "core/strided.h"
#include "runtime/lowering.h"
#include "runtime/ops/operands.h"

namespace qfuse::runtime {

Shape spatial_shape(const Shape& image) {
  expect_least_rank(image, 3);
  return {image.begin() + 2, image.end()};
}

PlaneWindows::PlaneWindows(const WindowAttributes& attributes, const Shape& image, const Shape& kernel)
    : plane_size_(element_count(spatial_shape(image))) {
  axes_ = attributes.slide(permuted(image, to_channels_last(image.size())), kernel).axes;
  pooled_shape_ = {image[0], image[1]};
  for (const kernels::WindowAxis& axis : axes_) pooled_shape_.push_back(axis.output);
  count_ = element_count(spatial_shape(pooled_shape_));
}

void PlaneWindows::for_each(FunctionRef<void(std::int64_t, std::int64_t, std::span<const WindowTap>)> visit) const {
  // Enough planes to repay finding a window's taps, and few enough for their rows to stay in the cache.
  constexpr std::int64_t kPlanesAtOnce = 16;
  for (std::int64_t first = 0; first < planes() && count_ > 0; first += kPlanesAtOnce) {
    const std::int64_t end = std::min(first + kPlanesAtOnce, planes());
    for (std::int64_t window = 0; window < count_; ++window) {
      const std::span<const WindowTap> taps = taps_of(window);
      for (std::int64_t plane = first; plane < end; ++plane) visit(plane, window, taps);
    }
  }
}

std::span<const WindowTap> PlaneWindows::taps_of(std::int64_t window) const {
  taps_.assign(1, {0, 0});
  std::int64_t inner_windows = count_;
  for (const kernels::WindowAxis& axis : axes_) {
    inner_windows /= axis.output;
    const std::int64_t start = window / inner_windows % axis.output * axis.stride - axis.pad_begin;
    const auto taps_before = [&](std::int64_t position) {
      return std::min(axis.kernel, divide_up(std::max<std::int64_t>(position - start, 0), axis.dilation));
    };
    const std::int64_t first = taps_before(0), end = taps_before(axis.input);
    std::swap(taps_, outer_);
    taps_.clear();
    for (const WindowTap& outer : outer_) {
      for (std::int64_t tap = first; tap < end; ++tap)
        taps_.push_back(
            {outer.in_kernel * axis.kernel + tap, outer.in_plane * axis.input + start + tap * axis.dilation});
    }
  }
  return taps_;
}

PlaneWindows windows_of(const ir::Node& node, const Shape& image) {
  const SubgraphFactory no_subgraphs;
  KeptByNode kept;
  Setup setup(node, no_subgraphs, kept);
  const bool is_conv = node.is("Conv");
  const WindowAttributes attributes(setup, /*has_ceil_mode=*/!is_conv);
  return {attributes, image, is_conv ? spatial_shape(node.constant_input(1)->shape()) : attributes.kernel_shape()};
}

}  // namespace qfuse::runtime
