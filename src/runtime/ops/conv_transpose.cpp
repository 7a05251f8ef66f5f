// ConvTranspose: one matrix product gives each input pixel's contribution at every tap, and those are added up.
// In float, a layer with enough channels to fill the vectors runs as ordinary convolutions instead.
#include "kernels/conv_transpose.h"
#include "core/shape.h"
#include "core/strided.h"
#include "kernels/rounding.h"
#include "runtime/lowering.h"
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

/// `values` over and over, to make `count` of them.
template <class T>
std::vector<T> repeated(std::span<const T> values, std::int64_t count) {
  std::vector<T> result(count);
  for (std::size_t i = 0; i < result.size() && !values.empty(); ++i) result[i] = values[i % values.size()];
  return result;
}

struct Geometry {
  kernels::Window window;
  std::int64_t groups, inputs, outputs;  // the channels are per group

  std::int64_t channels() const { return groups * outputs; }
  Shape output() const { return output_shape(window, channels()); }
  kernels::FilterShape filter() const { return {groups, window.taps() * outputs, inputs}; }
  kernels::WeightStrides strides() const { return {inputs, 1, 0}; }
  std::int64_t multiply_adds(const Tensor& input) const { return count_of(input) * filter().outputs; }

  /// The weight as [group, tap, output, input].
  Tensor by_column(const Tensor& weight) const {
    return transposed(weight.reshaped({groups, inputs, outputs, window.taps()}), {0, 3, 2, 1});
  }
};

/// Adds each input pixel's products to `sums`, the whole output. `multiply(rows, first input element, products)`
/// computes them for one image.
template <class T, class Multiply>
void add_products(Call& call, const Geometry& shape, std::span<T> sums, Multiply multiply) {
  if (sums.empty() || call.input(0).size() == 0) return;
  const Shape& image = call.input(0).shape();
  const std::int64_t taps = shape.window.taps(), pixels = element_count(image, 1, image.size() - 1);
  const std::int64_t groups = shape.groups, outputs = shape.outputs, batch = shape.window.batch;
  Tensor products = call.temporary(element_type_of<T>(), {pixels, groups, taps, outputs});
  const Shape targets = scatter_targets(shape.window);  // after the products, whose size is checked
  for (std::int64_t sample = 0; sample < batch; ++sample) {
    multiply(kernels::Window{.batch = pixels}, sample * pixels * groups * shape.inputs, products);
    T* const out = sums.data() + sample * (std::ssize(sums) / batch);
    const T* product = products.values<T>().data();
    for (std::int64_t line = 0; line < pixels * groups; ++line) {
      for (std::int64_t tap = 0; tap < taps; ++tap, product += outputs) {
        const std::int64_t target = targets[line / groups * taps + tap];
        if (target < 0) continue;
        T* sum = out + (target * groups + line % groups) * outputs;
        std::transform(product, product + outputs, sum, sum, std::plus());
      }
    }
  }
}

/// What the float and the integer form have in common.
class TransposedConvolution {
 protected:
  explicit TransposedConvolution(Setup& setup)
      : attributes_(setup, /*has_ceil_mode=*/false),
        groups_(setup.integer("group", 1)),
        output_padding_(setup.integers("output_padding")),
        output_shape_(setup.integers("output_shape")) {}

  Geometry geometry(const Shape& image, const Shape& weight) const {
    if (weight.size() < 3 || element_count(weight) == 0 || groups_ < 1 || weight[0] % groups_ != 0 ||
        weight[0] != image.back()) {
      fail_input("a weight of shape {} in {} groups does not suit {} input channels", shape_text(weight), groups_,
                 image.back());
    }
    return {spread(image, {weight.begin() + 2, weight.end()}), groups_, weight[0] / groups_, weight[1]};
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
      // These reject what would overflow.
      element_count(Shape{axis.input, axis.stride});
      if (!output_padding_.empty()) element_count(Shape{output_padding_[i]});
      if (!output_shape_.empty()) element_count(output_shape_);
      const std::int64_t whole =
          axis.stride * (axis.input - 1) + span_of(axis) + (output_padding_.empty() ? 0 : output_padding_[i]);
      axis.output = whole - axis.pad_begin - axis.pad_end;
      if (output_shape_.empty() && auto_pad != AutoPad::same_upper && auto_pad != AutoPad::same_lower) continue;
      axis.output = output_shape_.empty() ? axis.input * axis.stride : output_shape_[output_shape_.size() - count + i];
      const std::int64_t total = std::max<std::int64_t>(whole - axis.output, 0);
      axis.pad_begin = auto_pad == AutoPad::same_upper ? total / 2 : total - total / 2;
    }
    element_count(output_shape(window, 1));  // rejects pads that leave less than nothing
    return window;
  }

  WindowAttributes attributes_;
  std::int64_t groups_;
  Shape output_padding_, output_shape_;
};

class ConvTranspose : TransposedConvolution {
 public:
  explicit ConvTranspose(Setup& setup)
      : TransposedConvolution(setup), filter_(setup.keep({1})), phases_(setup.keep({1})) {}

  void operator()(Call& call) {
    const float* input = call.floats(0).data();
    const Geometry shape = geometry(call.input(0).shape(), call.input(1).shape());
    suits_phases(shape) && call.input(0).size() > 0 ? convolve_phases(call, shape, input) : scatter(call, shape, input);
    call.resources().work.floating += shape.multiply_adds(call.input(0));
  }

 private:
  static bool suits_phases(const Geometry& shape) {
    constexpr std::int64_t kFewestOutputs = 4;
    const bool plain = std::ranges::all_of(shape.window.axes, [](const kernels::WindowAxis& axis) {
      return axis.pad_begin >= 0 && axis.output > 0 && axis.stride <= axis.output;
    });
    const bool depthwise = shape.groups > 1 && shape.inputs == 1 && shape.outputs == 1;
    return plain && (depthwise || shape.outputs >= std::clamp<std::int64_t>(shape.inputs / 4, kFewestOutputs, 16));
  }

  void convolve_phases(Call& call, const Geometry& shape, const float* input) {
    const auto& filter = phases_.get([&] {
      return pack_transposed(call.kernels().isa(), shape.window,
                             {shape.groups, shape.outputs, shape.inputs, shape.window.taps()}, call.floats(1).data());
    });
    Tensor workspace = call.temporary(ElementType::float32, {transposed_workspace(shape.window, filter)});
    convolve_transposed(call.kernels(), shape.window, input, filter, bias_operand<float>(call, 2, shape.channels()),
                        workspace.values<float>().data(),
                        call.output(ElementType::float32, shape.output()).values<float>().data());
  }

  void scatter(Call& call, const Geometry& shape, const float* input) {
    const auto& filter = filter_.get([&] {
      return pack_filter(call.kernels().isa(), shape.filter(), shape.by_column(call.input(1)).values<float>().data(),
                         shape.strides());
    });
    const std::span<float> sums = call.output(ElementType::float32, shape.output()).values<float>();
    const std::vector<float> bias = repeated(bias_operand<float>(call, 2, shape.channels()), shape.channels());
    for (auto pixel = sums.begin(); pixel != sums.end();) pixel = std::ranges::copy(bias, pixel).out;
    add_products(call, shape, sums, [&](const kernels::Window& rows, std::int64_t first, Tensor& products) {
      convolve(call.kernels(), rows, input + first, filter, {}, products.values<float>().data());
    });
  }

  Derived<kernels::FloatFilter> filter_;
  Derived<kernels::TransposedFilter> phases_;
};

/// Takes QLinearConv's inputs, but with a float bias. Scales per channel follow axis 1 of the weight, so the
/// groups share them.
class QLinearConvTranspose : TransposedConvolution {
 public:
  explicit QLinearConvTranspose(Setup& setup)
      : TransposedConvolution(setup),
        clamp_{setup.real(kClampMin, -INFINITY), setup.real(kClampMax, INFINITY)},
        filter_(setup.keep({3, 5}, {3})) {}

  void operator()(Call& call) {
    const Geometry shape = geometry(call.input(0).shape(), call.input(3).shape());
    const QuantParams weight = weight_params(call, {3}, shape.outputs);
    const auto& filter = filter_.get([&] {
      return pack_filter(call.kernels().isa(), shape.filter(),
                         {shape.by_column(call.input(3)).bytes(), weight.type == ElementType::int8, shape.strides(),
                          repeated<std::int32_t>(weight.zero_points, shape.filter().output_channels())});
    });
    const kernels::ByteInput input = byte_input(call, {0});
    // Unsigned, so that they wrap as the kernels' sums do.
    Tensor storage = call.temporary(ElementType::uint32, shape.output());
    const std::span<std::uint32_t> sums = storage.values<std::uint32_t>();
    std::ranges::fill(sums, 0);
    add_products(call, shape, sums, [&](const kernels::Window& rows, std::int64_t first, Tensor& products) {
      convolve(call.kernels(), rows, {input.values + first, input.params}, filter,
               {kernels::IntegerEpilogue::Output::sums}, products.bytes());
    });
    const kernels::ByteOutput output = byte_output(call, shape.output(), 6, call.input(0).type());
    requantize(call, sums, shape.channels(), multipliers(input.params.scale, weight, output.params.scale), output);
    call.resources().work.integer += shape.multiply_adds(call.input(0));
  }

 private:
  void requantize(Call& call, std::span<const std::uint32_t> sums, std::int64_t channels,
                  std::span<const float> per_channel, const kernels::ByteOutput& output) const {
    // Several pixels at a time, so that few channels still fill the vectors.
    const std::int64_t period = round_up(256, channels), count = std::ssize(sums);
    const std::vector<float> factors = repeated(per_channel, period);
    std::vector<float> offsets = repeated(bias_operand<float>(call, 8, channels), period);
    for (float& offset : offsets) offset /= output.params.scale;
    const kernels::ByteRounding rounding = clamped_rounding(output.params, clamp_);
    call.kernels().parallel_for(divide_up(count, period), period / 2, [&](std::int64_t begin, std::int64_t end) {
      for (std::int64_t start = begin * period; start < end * period; start += period) {
        const auto compute = [&](std::int64_t first, std::int64_t size, float* values) {
          for (std::int64_t i = first; i < first + size; ++i)
            *values++ = static_cast<float>(static_cast<std::int32_t>(sums[start + i])) * factors[i] + offsets[i];
        };
        round_computed(call.kernels(), std::min(period, count - start), rounding, output.values + start, compute);
      }
    });
  }

  Range clamp_;
  Derived<kernels::IntegerFilter> filter_;
};

constexpr OpEntry kConvTransposeOps[] = {
    {"ConvTranspose", create_on_images<ConvTranspose>},
    {"QLinearConvTranspose", create_on_images<QLinearConvTranspose>, kPrivate},
};

}  // namespace

std::span<const OpEntry> conv_transpose_ops() { return kConvTransposeOps; }

}  // namespace qfuse::runtime
