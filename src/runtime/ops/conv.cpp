#include "core/convert.h"
#include "core/shape.h"
#include "runtime/lowering.h"
#include "runtime/ops/chain.h"
#include "runtime/ops/folded_windows.h"
#include "runtime/ops/image.h"
#include "runtime/ops/movement.h"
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
    Shape output;

    kernels::WeightStrides strides() const { return {.output = filter.depth(), .input = filter.taps, .tap = 1}; }
    std::int64_t multiply_adds() const { return window.output_pixels() * filter.output_channels() * filter.depth(); }

    Geometry folded(std::int64_t fold) const {
      const kernels::Window wider = folded_window(window, fold);
      const std::int64_t width = wider.axes.back().kernel;
      return {
          wider,
          {filter.groups, filter.outputs * fold, filter.inputs, wider.taps(), fold > 1 ? width : filter.adjacent_taps},
          output_shape(wider, filter.output_channels() * fold)};
    }
  };

  explicit Convolution(Setup& setup)
      : clamp_{setup.real(kClampMin, -INFINITY), setup.real(kClampMax, INFINITY)},
        attributes_(setup, /*has_ceil_mode=*/false),
        groups_(setup.integer("group", 1)) {}

  /// Valid until the shapes change.
  const Geometry& geometry(const Shape& image, const Shape& weight) {
    if (!last_.weight.empty() && last_.image == image && last_.weight == weight) return last_.plain;
    if (weight.size() < 3 || element_count(weight) == 0 || groups_ < 1 || weight[0] % groups_ != 0) {
      fail_input("a weight of shape {} does not suit a convolution in {} groups", shape_text(weight), groups_);
    }
    const kernels::Window window = attributes_.slide(image, {weight.begin() + 2, weight.end()});
    if (image.back() != weight[1] * groups_)
      fail_input("expected {} input channels, found {}", weight[1] * groups_, image.back());
    const kernels::WindowAxis& last = window.axes.back();
    const kernels::FilterShape filter{groups_, weight[0] / groups_, weight[1], window.taps(),
                                      last.dilation == 1 ? last.kernel : 1};
    last_ = {image, weight, {window, filter, output_shape(window, weight[0])}};
    return last_.plain;
  }

  /// The last geometry(), with its windows folded.
  const Geometry& folded(std::int64_t fold) {
    if (last_.fold != fold) last_.folded = last_.plain.folded(fold);
    last_.fold = fold;
    return last_.folded;
  }

  /// Folded windows may give more pixels than a line has. `compute(output)` writes all those, and this drops the rest.
  Tensor without_excess(Call& call, ElementType type, FunctionRef<void(std::byte*)> compute) const {
    Shape shape = last_.plain.output;
    const std::size_t axis = shape.size() - 2;
    const std::int64_t length = std::exchange(shape[axis], round_up(shape[axis], last_.fold));
    Tensor all = call.temporary(type, std::move(shape));
    compute(all.bytes());
    return all.shape()[axis] == length ? all : stretch_of(call, all, axis, 0, length);
  }

  /// Sets the output to the floats that `compute(links, output)` gives on the folded windows, through the chain.
  void finish_floats(Call& call, const ProductChain& chain,
                     FunctionRef<void(std::span<const Link>, std::byte*)> compute) const {
    if (last_.plain.window.axes.back().output % last_.fold == 0)
      return chain.run(call, last_.plain.output, compute, last_.fold);
    chain.run_after(call, without_excess(call, ElementType::float32, [&](std::byte* output) { compute({}, output); }));
  }

  Range clamp_;

 private:
  struct Shapes {
    Shape image, weight;
    Geometry plain, folded;
    std::int64_t fold = 0;
  };

  WindowAttributes attributes_;
  std::int64_t groups_;
  Shapes last_;
};

class FloatConv : Convolution {
 public:
  explicit FloatConv(Setup& setup) : Convolution(setup), chain_(setup), weight_(setup.keep({1}, {1})) {}

  void operator()(Call& call) {
    const float* input = call.floats(0).data();
    const Geometry& plain = geometry(call.input(0).shape(), call.input(1).shape());
    const Weight& weight = weight_.get([&] { return pack(call, plain); });
    const std::int64_t channels = plain.filter.output_channels();
    std::span<const float> bias = bias_operand<float>(call, 2, channels);
    if (weight.fold > 1) bias = folded_bias_ = folded_channels(bias, channels, weight.fold);
    const kernels::Window& window = folded(weight.fold).window;
    finish_floats(call, chain_, [&](std::span<const Link> links, std::byte* output) {
      convolve(call.kernels(), window, input, weight.filter, {bias, clamp_.min, clamp_.max, links},
               reinterpret_cast<float*>(output));
    });
    call.resources().work.floating += plain.multiply_adds();
  }

 private:
  struct Weight {
    std::int64_t fold;
    kernels::FloatFilter filter;
  };

  Weight pack(Call& call, const Geometry& plain) {
    call.floats(1);
    const std::int64_t fold = windows_to_fold(call.kernels().vectors().float_dense, plain.filter, plain.window, 4);
    const Tensor values = folded_weight(call.input(1), fold, plain.window.axes.back().stride, {});
    const Geometry& shape = folded(fold);
    const float* const weights = values.values<float>().data();
    return {fold, call.resources().transforms_floats
                      ? pack_filter(call.kernels(), shape.filter, weights, shape.strides(), shape.window)
                      : pack_filter(call.kernels().isa(), shape.filter, weights, shape.strides())};
  }

  ProductChain chain_;
  Derived<Weight> weight_;
  std::vector<float> folded_bias_;
};

struct NoChain {
  explicit NoChain(Setup& /*setup*/) {}
};

/// With `Rounds` off, the private ScaledConv: it gives floats, and has a float bias where the output's scale would be.
template <bool Rounds>
class QLinearConv : Convolution {
 public:
  explicit QLinearConv(Setup& setup)
      : Convolution(setup),
        weight_(setup.keep({3, 4, 5}, {3})),
        scaling_(Rounds ? setup.keep({1, 2, 3, 4, 5, 6, 7, 8}) : setup.keep({1, 2, 3, 4, 5, 6})),
        chain_(setup) {}

  void operator()(Call& call) {
    const Geometry& plain = geometry(call.input(0).shape(), call.input(3).shape());
    const Weight& weight = weight_.get([&] { return pack(call, plain); });
    const Scaling& scaling = scaling_.get([&] { return scaling_of(call, weight, plain.filter.output_channels()); });
    if (call.input(0).type() != scaling.input_type) fail_input("the type of its input has changed");
    const kernels::ByteInput input{call.input(0).bytes(), scaling.input};
    const kernels::Window& window = folded(weight.fold).window;
    call.resources().work.integer += plain.multiply_adds();
    if constexpr (Rounds) {
      call.set_output(without_excess(call, scaling.output_type, [&](std::byte* output) {
        convolve(call.kernels(), window, input, weight.filter,
                 {.bias = scaling.bias, .multipliers = scaling.multipliers, .rounding = scaling.rounding}, output);
      }));
    } else {
      finish_floats(call, chain_, [&](std::span<const Link> links, std::byte* output) {
        convolve(call.kernels(), window, input, weight.filter,
                 {.output = kernels::IntegerEpilogue::Output::floats,
                  .multipliers = scaling.multipliers,
                  .float_bias = scaling.bias,
                  .chain = links},
                 output);
      });
    }
  }

 private:
  using Bias = std::conditional_t<Rounds, std::int32_t, float>;

  struct Weight {
    std::int64_t fold;
    QuantParams params;
    kernels::IntegerFilter filter;
  };

  /// For the channels of a folded window.
  struct Scaling {
    ElementType input_type, output_type;
    kernels::ByteParams input;
    kernels::ByteRounding rounding;
    std::vector<float> multipliers;
    std::vector<Bias> bias;
  };

  Weight pack(Call& call, const Geometry& plain) {
    const std::int64_t channels = plain.filter.output_channels();
    const QuantParams params = weight_params(call, {3}, channels);
    const std::int64_t fold = windows_to_fold(call.kernels().isa().tiles->dense, plain.filter, plain.window, 1);
    const Tensor values = folded_weight(call.input(3), fold, plain.window.axes.back().stride, params.zero_points);
    const Geometry& shape = folded(fold);
    return {fold, params,
            pack_filter(call.kernels().isa(), shape.filter,
                        {values.bytes(), params.type == ElementType::int8, shape.strides(),
                         folded_channels<std::int32_t>(params.zero_points, channels, fold)},
                        shape.window)};
  }

  Scaling scaling_of(const Call& call, const Weight& weight, std::int64_t channels) const {
    Scaling scaling{call.input(0).type(), call.input(0).type(), byte_input(call, {0}).params};
    kernels::ByteParams output;
    if constexpr (Rounds) {
      if (call.optional_input(7)) scaling.output_type = call.input(7).type();
      output = single_params(byte_params(call.input(6), call.optional_input(7), scaling.output_type));
      scaling.rounding = clamped_rounding(output, clamp_);
    }
    scaling.multipliers =
        folded_channels<float>(multipliers(scaling.input.scale, weight.params, output.scale), channels, weight.fold);
    scaling.bias = folded_channels(bias_operand<Bias>(call, Rounds ? 8 : 6, channels), channels, weight.fold);
    return scaling;
  }

  Derived<Weight> weight_;
  Derived<Scaling> scaling_;
  std::conditional_t<Rounds, NoChain, ProductChain> chain_;
};

class ConvInteger : Convolution {
 public:
  explicit ConvInteger(Setup& setup) : Convolution(setup), filter_(setup.keep({1, 3}, {1})) {}

  void operator()(Call& call) {
    const Tensor &input = call.input(0), &weight = call.input(1);
    const Geometry& shape = geometry(input.shape(), weight.shape());
    const auto& filter = filter_.get([&] {
      const auto zero_points = weight_zero_points(call, 3, weight, shape.filter.output_channels());
      return pack_filter(call.kernels().isa(), shape.filter,
                         {weight.bytes(), weight.type() == ElementType::int8, shape.strides(), zero_points},
                         shape.window);
    });
    const kernels::ByteParams params{.zero_point = to_scalar<std::int32_t>(zero_point_operand(call, 2, input)),
                                     .is_signed = input.type() == ElementType::int8};
    convolve(call.kernels(), shape.window, {input.bytes(), params}, filter, {kernels::IntegerEpilogue::Output::sums},
             call.output(ElementType::int32, shape.output).bytes());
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
