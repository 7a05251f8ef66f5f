#include "calibrate/window_of.h"

#include "core/strided.h"
#include "runtime/lowering.h"
#include "runtime/ops/image.h"

namespace qfuse::calibrate {

kernels::Window window_of(const ir::Node& node, const Shape& input, const Shape& kernel) {
  const runtime::SubgraphFactory no_subgraphs;
  runtime::Setup setup(node, no_subgraphs);
  const runtime::WindowAttributes attributes(setup, /*has_ceil_mode=*/kernel.empty());
  return attributes.slide(permuted(input, runtime::to_channels_last(input.size())),
                          kernel.empty() ? attributes.kernel_shape() : kernel);
}

void find_taps(const kernels::Window& window, std::int64_t pixel, std::vector<std::int64_t>& offsets) {
  offsets.assign(window.taps(), 0);
  std::int64_t input_stride = 1, tap_stride = 1;
  for (auto axis = window.axes.rbegin(); axis != window.axes.rend(); ++axis) {
    const std::int64_t start = pixel % axis->output * axis->stride - axis->pad_begin;
    for (std::int64_t tap = 0; tap < std::ssize(offsets); ++tap) {
      const std::int64_t index = start + tap / tap_stride % axis->kernel * axis->dilation;
      const bool inside = offsets[tap] != kInPadding && index >= 0 && index < axis->input;
      offsets[tap] = inside ? offsets[tap] + index * input_stride : kInPadding;
    }
    pixel /= axis->output;
    input_stride *= axis->input;
    tap_stride *= axis->kernel;
  }
}

}  // namespace qfuse::calibrate
