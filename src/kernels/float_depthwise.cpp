#include "kernels/float_depthwise.h"

#include <algorithm>

#include "core/shape.h"

namespace qfuse::kernels {
namespace {

/// Bit i is set if `first + i` lies on an axis of that length.
std::uint32_t bits_on_axis(std::int64_t first, std::int64_t length) {
  const auto below = [&](std::int64_t end) {
    return (std::uint64_t{1} << std::clamp<std::int64_t>(end - first, 0, 32)) - 1;
  };
  return static_cast<std::uint32_t>(below(length) & ~below(0));
}

}  // namespace

bool convolve_depthwise(const Context& context, const Window& window, const float* input, const PackedFilter& filter,
                        const Results& results) {
  if (!context.vectors().images.depthwise || !filter.shape.depthwise() || window.axes.size() != 2) return false;
  const WindowAxis &down = window.axes[0], &across = window.axes[1];
  if ((across.kernel != 3 && across.kernel != 5) || across.stride > 2 || across.dilation != 1) return false;
  const std::int64_t channels = filter.shape.groups, line_size = across.input * channels;
  const std::int64_t cost = across.output * divide_up(channels, 16) * (window.taps() + 8);
  context.parallel_for(window.batch * down.output, cost, [&](std::int64_t begin, std::int64_t end) {
    alignas(64) std::byte sums[DepthwiseBlock::kPixels * kSumsRowBytes];
    DepthwiseBlock block{.line_stride = down.dilation * line_size,
                         .pixel_stride = channels,
                         .width = static_cast<int>(across.kernel),
                         .stride = static_cast<int>(across.stride)};
    for (std::int64_t line = begin; line < end; ++line) {
      const std::int64_t top = line % down.output * down.stride - down.pad_begin;
      const auto lines_before = [&](std::int64_t y) {
        return std::min(divide_up(std::max<std::int64_t>(y - top, 0), down.dilation), down.kernel);
      };
      const std::int64_t skipped = lines_before(0);
      const std::int64_t start = (line / down.output * down.input + top + skipped * down.dilation) * line_size;
      block.lines = static_cast<int>(lines_before(down.input) - skipped);
      for (std::int64_t x = 0; x < across.output; x += DepthwiseBlock::kPixels) {
        const std::int64_t left = x * across.stride - across.pad_begin;
        block.offset = start + left * channels;
        block.on_image = bits_on_axis(left, across.input);
        block.pixels = static_cast<int>(std::min<std::int64_t>(DepthwiseBlock::kPixels, across.output - x));
        for (const PackedFilter::Panel& panel : filter.panels) {
          block.image = input + panel.first_channel;
          block.channels = panel.columns;
          block.weight_stride = std::ptrdiff_t{panel.vectors} * filter.kernel.lanes;
          block.weights = reinterpret_cast<const float*>(filter.weights.get() + panel.weight_offset) +
                          skipped * across.kernel * block.weight_stride;
          results.convolve_and_write(block, sums,
                                     {line * across.output + x, block.pixels, panel.first_channel, panel.columns});
        }
      }
    }
  });
  return true;
}

}  // namespace qfuse::kernels
