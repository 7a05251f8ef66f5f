#include "core/convert.h"
#include "core/shape.h"
#include "runtime/lowering.h"
#include "runtime/ops/image.h"
#include "runtime/ops/operands.h"
#include "runtime/registry.h"

namespace qfuse::runtime {
namespace {

/// What a float and an integer convolution have in common.
class Convolution {
 protected:
  struct Geometry {
    kernels::Window window;
    kernels::FilterShape filter;

    kernels::WeightStrides strides() const { return {.output = filter.depth(), .input = filter.taps, .tap = 1}; }
    Shape output() const { return output_shape(window, filter.output_channels()); }
    std::int64_t multiply_adds() const { return window.output_pixels() * filter.output_channels() * filter.depth(); }
  };

  explicit Convolution(Setup& setup)
      : clamp_{setup.real(kClampMin, -INFINITY), setup.real(kClampMax, INFINITY)},
        attributes_(setup, /*has_ceil_mode=*/false),
        groups_(setup.integer("group", 1)) {}

  Geometry geometry(const Shape& image, const Shape& weight) const {
    if (weight.size() < 3 || element_count(weight) == 0 || groups_ < 1 || weight[0] % groups_ != 0) {
      fail_input("a weight of shape {} does not suit a convolution in {} groups", shape_text(weight), groups_);
    }
    const kernels::Window window = attributes_.slide(image, {weight.begin() + 2, weight.end()});
    if (image.back() != weight[1] * groups_)
      fail_input("expected {} input channels, found {}", weight[1] * groups_, image.back());
    const kernels::WindowAxis& last = window.axes.back();
    return {window, {groups_, weight[0] / groups_, weight[1], window.taps(), last.dilation == 1 ? last.kernel : 1}};
  }

  Range clamp_;

 private:
  WindowAttributes attributes_;
  std::int64_t groups_;
};

class FloatConv : Convolution {
 public:
  explicit FloatConv(Setup& setup) : Convolution(setup), filter_(setup.are_constant({1})) {}

  void operator()(Call& call) {
    const float* input = call.floats(0).data();
    const Geometry shape = geometry(call.input(0).shape(), call.input(1).shape());
    const auto& filter = filter_.get(
        [&] { return pack_filter(call.kernels().isa(), shape.filter, call.floats(1).data(), shape.strides()); });
    convolve(call.kernels(), shape.window, input, filter,
             {bias_operand<float>(call, 2, shape.filter.output_channels()), clamp_.min, clamp_.max},
             call.output(ElementType::float32, shape.output()).values<float>().data());
    call.resources().work.floating += shape.multiply_adds();
  }

 private:
  Derived<kernels::FloatFilter> filter_;
};

/// With `Rounds` off, the private ScaledConv: it gives floats, and has a float bias where the output's scale would be.
template <bool Rounds>
class QLinearConv : Convolution {
 public:
  explicit QLinearConv(Setup& setup) : Convolution(setup), weight_(setup.are_constant({3, 4, 5})) {}

  void operator()(Call& call) {
    const Geometry shape = geometry(call.input(0).shape(), call.input(3).shape());
    const std::int64_t channels = shape.filter.output_channels();
    const auto& [params, filter] = weight_.get([&] {
      const QuantParams read = weight_params(call, {3}, channels);
      const kernels::ByteWeights weights{call.input(3).bytes(), read.type == ElementType::int8, shape.strides(),
                                         read.zero_points};
      return Weight{read, pack_filter(call.kernels().isa(), shape.filter, weights, shape.window)};
    });
    const kernels::ByteInput input = byte_input(call, {0});
    call.resources().work.integer += shape.multiply_adds();
    if constexpr (!Rounds) {
      return convolve(call.kernels(), shape.window, input, filter,
                      {.output = kernels::IntegerEpilogue::Output::floats,
                       .multipliers = multipliers(input.params.scale, params, 1),
                       .float_bias = bias_operand<float>(call, 6, channels)},
                      call.output(ElementType::float32, shape.output()).bytes());
    }
    const kernels::ByteOutput output = byte_output(call, shape.output(), 6, call.input(0).type());
    convolve(call.kernels(), shape.window, input, filter,
             {.bias = bias_operand<std::int32_t>(call, 8, channels),
              .multipliers = multipliers(input.params.scale, params, output.params.scale),
              .rounding = clamped_rounding(output.params, clamp_)},
             output.values);
  }

 private:
  using Weight = std::pair<QuantParams, kernels::IntegerFilter>;
  Derived<Weight> weight_;
};

class ConvInteger : Convolution {
 public:
  explicit ConvInteger(Setup& setup) : Convolution(setup), filter_(setup.are_constant({1, 3})) {}

  void operator()(Call& call) {
    const Tensor &input = call.input(0), &weight = call.input(1);
    const Geometry shape = geometry(input.shape(), weight.shape());
    const auto& filter = filter_.get([&] {
      const auto zero_points = weight_zero_points(call, 3, weight, shape.filter.output_channels());
      return pack_filter(call.kernels().isa(), shape.filter,
                         {weight.bytes(), weight.type() == ElementType::int8, shape.strides(), zero_points},
                         shape.window);
    });
    const kernels::ByteParams params{.zero_point = to_scalar<std::int32_t>(zero_point_operand(call, 2, input)),
                                     .is_signed = input.type() == ElementType::int8};
    convolve(call.kernels(), shape.window, {input.bytes(), params}, filter, {kernels::IntegerEpilogue::Output::sums},
             call.output(ElementType::int32, shape.output()).bytes());
    call.resources().work.integer += shape.multiply_adds();
  }

 private:
  Derived<kernels::IntegerFilter> filter_;
};

constexpr OpEntry kConvOps[] = {
    {"Conv", create_on_images<FloatConv>},
    {"ConvInteger", create_on_images<ConvInteger>},
    {"QLinearConv", create_on_images<QLinearConv<true>>},
    {"ScaledConv", create_on_images<QLinearConv<false>>, kPrivate},
};

}  // namespace

std::span<const OpEntry> conv_ops() { return kConvOps; }

}  // namespace qfuse::runtime
