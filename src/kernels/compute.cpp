// The public face of the kernels: it checks what the executor would have checked, and adds no arithmetic but scales.
#include <algorithm>
#include <bit>
#include <optional>

#include "core/error.h"
#include "core/shape.h"
#include "kernels/borrowed_threads.h"
#include "kernels/conv.h"
#include "kernels/pool.h"
#include "qfuse/kernels.h"

namespace qfuse::compute {

struct Context::State {
  kernels::Context kernels;
  ThreadPool pool;
};

struct Weights::Contents {
  kernels::IntegerFilter filter;
  kernels::FilterShape shape;
  std::vector<float> scales;
  Window window;
  std::string_view isa;
};

struct Access {
  using Packed = Weights::Contents;

  static Context::State& state(const Context& context) { return *context.state_; }
  static const Packed& packed(const Weights& weights) { return *weights.contents_; }
};

namespace {

/// The context, for the length of one call.
struct Call {
  explicit Call(Context& context) : kernels(Access::state(context).kernels), threads(Access::state(context).pool) {}

  kernels::Context& kernels;
  kernels::BorrowedThreads threads;
};

void expect_size(const char* what, std::size_t found, std::size_t expected) {
  if (found != expected) fail_input("{}: expected {} elements, found {}", what, expected, found);
}

float checked_scale(float scale) {
  if (!std::isfinite(scale) || scale <= 0) fail_input("expected a finite scale above 0, found {}", scale);
  return scale;
}

kernels::ByteParams params_of(Quantization quantization) {
  return {checked_scale(quantization.scale), quantization.zero_point, false};
}

kernels::ByteInput bytes_of(const Input& input) {
  return {std::as_bytes(input.values).data(), params_of(input.quantization)};
}

kernels::ByteOutput bytes_of(const Output& output) {
  return {std::as_writable_bytes(output.values).data(), params_of(output.quantization)};
}

std::size_t size_of(const ImageShape& shape) {
  return element_count(Shape{shape.batch, shape.height, shape.width, shape.channels});
}

void check(const Window& window) {
  constexpr std::int64_t kMost = 1 << 20;  // keeps all products within 64 bits
  const auto within = [](const auto& numbers, std::int64_t least) {
    return std::ranges::all_of(numbers, [=](std::int64_t number) { return number >= least && number <= kMost; });
  };
  if (!within(window.kernel, 1) || !within(window.strides, 1) || !within(window.dilations, 1) ||
      !within(window.pads, 0))
    fail_input("window: expected sizes from 1 and pads from 0, up to {}", kMost);
}

kernels::Window placed(const ImageShape& shape, const Window& window) {
  check(window);
  if (std::min({shape.batch, shape.height, shape.width, shape.channels}) < 1 || size_of(shape) == 0)
    fail_input("image: expected sizes of 1 or more");
  kernels::Window result{.batch = shape.batch};
  for (std::size_t axis = 0; axis < 2; ++axis) {
    const std::int64_t input = axis == 0 ? shape.height : shape.width;
    const std::int64_t padded = input + window.pads[axis] + window.pads[axis + 2];
    const std::int64_t reach = (window.kernel[axis] - 1) * window.dilations[axis] + 1;
    if (reach > padded) fail_input("window: it spans {} pixels, and the padded image has {}", reach, padded);
    result.axes.push_back({.input = input,
                           .output = (padded - reach) / window.strides[axis] + 1,
                           .kernel = window.kernel[axis],
                           .stride = window.strides[axis],
                           .dilation = window.dilations[axis],
                           .pad_begin = window.pads[axis],
                           .pad_end = window.pads[axis + 2]});
  }
  return result;
}

kernels::Pooling pooling_of(const ImageShape& shape, const Window& window, std::size_t input, std::size_t output) {
  expect_size("output", output, size_of(output_shape(shape, window, shape.channels)));
  expect_size("input", input, size_of(shape));
  for (std::size_t side = 0; side < window.pads.size(); ++side) {
    if (window.pads[side] >= window.kernel[side % 2]) fail_input("window: a pool's pads must be under its kernel");
  }
  return {.window = placed(shape, window), .channels = shape.channels};
}

kernels::Window rows_of(const Input& input, const Access::Packed& weights, std::size_t output) {
  const kernels::FilterShape& shape = weights.shape;
  if (shape.taps != 1 || shape.groups != 1) fail_input("weights: expected a matrix, found a convolution's");
  const std::int64_t rows = std::ssize(input.values) / shape.inputs;
  if (rows * shape.inputs != std::ssize(input.values))
    fail_input("input: expected rows of {} elements, found {} in all", shape.inputs, input.values.size());
  expect_size("output", output, rows * shape.outputs);
  return {.batch = rows};
}

/// Without `output`, the results are floats.
void run_product(Context& context, const kernels::Window& window, const Input& input, const Access::Packed& weights,
                 Bias bias, std::optional<Quantization> output, std::span<std::byte> results) {
  const Call call(context);
  if (weights.isa != call.kernels.isa().name)
    fail_input("weights: they were packed for {}, and the context has {}", weights.isa, call.kernels.isa().name);
  if (!bias.empty()) expect_size("bias", bias.size(), weights.shape.output_channels());
  std::vector<float> multipliers = weights.scales;
  for (float& each : multipliers) each = input.quantization.scale * each / (output ? output->scale : 1);
  using Kind = kernels::IntegerEpilogue::Output;
  const kernels::IntegerEpilogue epilogue{.output = output ? Kind::bytes : Kind::floats,
                                          .bias = bias,
                                          .multipliers = multipliers,
                                          .rounding = params_of(output.value_or(Quantization{})).rounding()};
  if (!results.empty())
    kernels::convolve(call.kernels, window, bytes_of(input), weights.filter, epilogue, results.data());
}

}  // namespace

Context::Context(const ContextOptions& options)
    : state_(std::make_unique<State>(
          State{kernels::Context(kernels::find_isa(options.isa), options.threads), options.pool})) {}
Context::Context(Context&&) noexcept = default;
Context& Context::operator=(Context&&) noexcept = default;
Context::~Context() = default;

ImageShape output_shape(const ImageShape& input, const Window& window, std::int64_t channels) {
  const kernels::Window result = placed(input, window);
  return {input.batch, result.axes[0].output, result.axes[1].output, channels};
}

Weights::Weights(const Context& context, std::span<const std::int8_t> values, std::int64_t outputs,
                 std::span<const float> scales, const Window& window, std::int64_t groups) {
  check(window);
  if (outputs < 1 || groups < 1 || outputs % groups != 0)
    fail_input("weights: expected outputs that fill their groups, found {} in {}", outputs, groups);
  const std::int64_t taps = window.kernel[0] * window.kernel[1], inputs = std::ssize(values) / outputs / taps;
  if (inputs == 0 || inputs * taps * outputs != std::ssize(values))
    fail_input("weights: {} elements do not make {} outputs of {} taps", values.size(), outputs, taps);
  if (scales.size() != 1) expect_size("scales", scales.size(), outputs);
  std::ranges::for_each(scales, checked_scale);

  const kernels::Isa& isa = Access::state(context).kernels.isa();
  const kernels::FilterShape shape{.groups = groups,
                                   .outputs = outputs / groups,
                                   .inputs = inputs,
                                   .taps = taps,
                                   .adjacent_taps = window.dilations[1] == 1 ? window.kernel[1] : 1};
  constexpr std::int32_t kSymmetric[] = {0};
  const kernels::ByteWeights stored{std::as_bytes(values).data(), true, {inputs * taps, taps, 1}, kSymmetric};
  contents_ = std::make_shared<Contents>(
      Contents{kernels::pack_filter(isa, shape, stored), shape, {scales.begin(), scales.end()}, window, isa.name});
}

void gemm(Context& context, const Input& input, const Weights& weights, Bias bias, const Output& output) {
  const Access::Packed& packed = Access::packed(weights);
  run_product(context, rows_of(input, packed, output.values.size()), input, packed, bias, output.quantization,
              std::as_writable_bytes(output.values));
}

void gemm(Context& context, const Input& input, const Weights& weights, Bias bias, std::span<float> output) {
  const Access::Packed& packed = Access::packed(weights);
  run_product(context, rows_of(input, packed, output.size()), input, packed, bias, {}, std::as_writable_bytes(output));
}

void convolve(Context& context, const Input& input, const ImageShape& shape, const Weights& weights, Bias bias,
              const Output& output) {
  const Access::Packed& packed = Access::packed(weights);
  if (const std::int64_t channels = packed.shape.groups * packed.shape.inputs; shape.channels != channels)
    fail_input("image: the weights take {} channels, found {}", channels, shape.channels);
  expect_size("output", output.values.size(),
              size_of(output_shape(shape, packed.window, packed.shape.output_channels())));
  expect_size("input", input.values.size(), size_of(shape));
  run_product(context, placed(shape, packed.window), input, packed, bias, output.quantization,
              std::as_writable_bytes(output.values));
}

void max_pool(Context& context, std::span<const std::uint8_t> input, const ImageShape& shape, const Window& window,
              std::span<std::uint8_t> output) {
  kernels::max_pool(Call(context).kernels, pooling_of(shape, window, input.size(), output.size()),
                    std::as_bytes(input).data(), false, std::as_writable_bytes(output).data());
}

void average_pool(Context& context, const Input& input, const ImageShape& shape, const Window& window,
                  const Output& output) {
  kernels::average_pool(Call(context).kernels, pooling_of(shape, window, input.values.size(), output.values.size()),
                        bytes_of(input), bytes_of(output));
}

void add(Context& context, const Input& a, const Input& b, const Output& output) {
  expect_size("second input", b.values.size(), a.values.size());
  expect_size("output", output.values.size(), a.values.size());
  kernels::add(Call(context).kernels, bytes_of(a), bytes_of(b), std::ssize(a.values), bytes_of(output));
}

void multiply(Context& context, const Input& a, const Input& b, const Output& output) {
  expect_size("second input", b.values.size(), a.values.size());
  expect_size("output", output.values.size(), a.values.size());
  kernels::mul(Call(context).kernels, bytes_of(a), bytes_of(b), std::ssize(a.values), bytes_of(output));
}

void look_up(Context& context, std::span<const std::uint8_t> input, const std::array<std::uint8_t, 256>& table,
             std::span<std::uint8_t> output) {
  expect_size("output", output.size(), input.size());
  kernels::look_up(Call(context).kernels, std::as_bytes(input).data(), std::ssize(input),
                   std::bit_cast<kernels::ByteTable>(table), std::as_writable_bytes(output).data());
}

void quantize(Context& context, std::span<const float> input, const Output& output) {
  expect_size("output", output.values.size(), input.size());
  kernels::quantize(Call(context).kernels, input.data(), std::ssize(input), bytes_of(output));
}

void dequantize(Context& context, const Input& input, std::span<float> output) {
  expect_size("output", output.size(), input.values.size());
  kernels::dequantize(Call(context).kernels, bytes_of(input), std::ssize(output), output.data());
}

}  // namespace qfuse::compute
