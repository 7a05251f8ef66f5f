// ConvTranspose: one matrix product gives each input pixel's contribution at every tap, and those are added up.
#include "core/shape.h"
#include "core/strided.h"
#include "runtime/ops/image.h"
#include "runtime/ops/operands.h"
#include "runtime/registry.h"

namespace qfuse::runtime {
namespace {

/// For each input pixel and tap, in that order, the output pixel within an image that it adds to, or -1.
Shape scatter_targets(const kernels::Window& window) {
  Shape targets{0};
  std::int64_t taps = 1;
  for (const kernels::WindowAxis& axis : window.axes) {
    const Shape outer = std::exchange(targets, {});
    for (std::int64_t pixel = 0; pixel < std::ssize(outer) / taps * axis.input; ++pixel) {
      for (std::int64_t tap = 0; tap < taps * axis.kernel; ++tap) {
        const std::int64_t base = outer[pixel / axis.input * taps + tap / axis.kernel];
        const std::int64_t index =
            pixel % axis.input * axis.stride + tap % axis.kernel * axis.dilation - axis.pad_begin;
        targets.push_back(base >= 0 && index >= 0 && index < axis.output ? base * axis.output + index : -1);
      }
    }
    taps *= axis.kernel;
  }
  return targets;
}

class ConvTranspose {
 public:
  explicit ConvTranspose(Setup& setup)
      : attributes_(setup, /*has_ceil_mode=*/false),
        groups_(setup.integer("group", 1)),
        output_padding_(setup.integers("output_padding")),
        output_shape_(setup.integers("output_shape")),
        filter_(setup.are_constant({1})) {}

  void operator()(Call& call) {
    const float* input = call.floats(0).data();
    const Shape &image = call.input(0).shape(), &weight = call.input(1).shape();
    if (weight.size() < 3 || element_count(weight) == 0 || groups_ < 1 || weight[0] % groups_ != 0 ||
        weight[0] != image.back()) {
      fail_input("a weight of shape {} in {} groups does not suit {} input channels", shape_text(weight), groups_,
                 image.back());
    }
    const kernels::Window window = spread(image, {weight.begin() + 2, weight.end()});
    const std::int64_t inputs = weight[0] / groups_, outputs = weight[1], channels = groups_ * outputs,
                       taps = window.taps();
    const auto& filter = filter_.get([&] {
      const Tensor by_column = transposed(call.input(1).reshaped({groups_, inputs, outputs, taps}), {0, 3, 2, 1});
      return kernels::pack_filter(call.kernels().isa(), {groups_, taps * outputs, inputs},
                                  by_column.values<float>().data(), {inputs, 1, 0});
    });

    Tensor& result = call.output(ElementType::float32, output_shape(window, channels));
    const std::span<float> sums = result.values<float>();
    const std::span<const float> bias = bias_operand<float>(call, 2, channels);
    for (auto pixel = sums.begin(); pixel != sums.end(); pixel += channels) {
      bias.empty() ? std::fill_n(pixel, channels, 0.0F) : std::copy(bias.begin(), bias.end(), pixel);
    }
    const Shape targets = scatter_targets(window);
    const std::int64_t pixels = std::ssize(targets) / taps;
    Tensor products = call.temporary(ElementType::float32, {pixels, groups_, taps, outputs});
    for (std::int64_t sample = 0; sample < window.batch; ++sample) {
      convolve(call.kernels(), {.batch = pixels}, input + sample * pixels * weight[0], filter, {},
               products.values<float>().data());
      float* const out = sums.data() + sample * (std::ssize(sums) / window.batch);
      const float* product = products.values<float>().data();
      for (std::int64_t line = 0; line < pixels * groups_; ++line) {
        for (std::int64_t tap = 0; tap < taps; ++tap, product += outputs) {
          const std::int64_t target = targets[line / groups_ * taps + tap];
          if (target < 0) continue;
          float* sum = out + target * channels + line % groups_ * outputs;
          std::transform(product, product + outputs, sum, sum, std::plus());
        }
      }
    }
    call.resources().work.floating += window.batch * pixels * element_count(weight);
  }

 private:
  kernels::Window spread(const Shape& image, const Shape& kernel) const {
    kernels::Window window = attributes_.describe(image, kernel);
    const std::size_t count = kernel.size();
    if ((!output_padding_.empty() && output_padding_.size() != count) ||
        (!output_shape_.empty() && output_shape_.size() < count)) {
      fail_input("expected {} values in output_padding and output_shape", count);
    }
    const AutoPad auto_pad = attributes_.auto_pad();
    for (std::size_t i = 0; i < count; ++i) {
      kernels::WindowAxis& axis = window.axes[i];
      const std::int64_t whole =
          axis.stride * (axis.input - 1) + span_of(axis) + (output_padding_.empty() ? 0 : output_padding_[i]);
      axis.output = whole - axis.pad_begin - axis.pad_end;
      if (output_shape_.empty() && auto_pad != AutoPad::same_upper && auto_pad != AutoPad::same_lower) continue;
      axis.output = output_shape_.empty() ? axis.input * axis.stride : output_shape_[output_shape_.size() - count + i];
      const std::int64_t total = std::max<std::int64_t>(whole - axis.output, 0);
      axis.pad_begin = auto_pad == AutoPad::same_upper ? total / 2 : total - total / 2;
    }
    return window;
  }

  WindowAttributes attributes_;
  std::int64_t groups_;
  Shape output_padding_, output_shape_;
  Derived<kernels::FloatFilter> filter_;
};

constexpr OpEntry kOps[] = {{"ConvTranspose", create_on_images<ConvTranspose>}};

}  // namespace

std::span<const OpEntry> conv_transpose_ops() { return kOps; }

}  // namespace qfuse::runtime
