#include "kernels/conv.h"

#include "kernels/winograd.h"
#include "support/catch.h"
#include "support/isas.h"
#include "support/windows.h"

namespace qfuse::kernels {
namespace {

using namespace testing;
using Output = IntegerEpilogue::Output;

struct Layer {
  Window window;
  FilterShape shape;

  WeightStrides strides() const { return {shape.depth(), shape.taps, 1}; }
  std::size_t input_size() const { return input_pixels(window) * shape.groups * shape.inputs; }
  std::size_t weight_size() const { return shape.output_channels() * shape.depth(); }

  /// `term(input index, weight index, channel)`, summed over each window.
  template <class Term>
  auto reference(Term term) const {
    std::vector<decltype(term(0, 0, 0))> sums(window.output_pixels() * shape.output_channels());
    for (std::int64_t at = 0; at < std::ssize(sums); ++at) {
      const std::int64_t channel = at % shape.output_channels();
      for (std::int64_t tap = 0; tap < shape.taps; ++tap) {
        const std::int64_t pixel = pixel_under(window, at / shape.output_channels(), tap);
        for (std::int64_t i = 0; i < shape.inputs && pixel >= 0; ++i) {
          sums[at] += term((pixel * shape.groups + channel / shape.outputs) * shape.inputs + i,
                           (channel * shape.inputs + i) * shape.taps + tap, channel);
        }
      }
    }
    return sums;
  }
};

Layer random_layer(Random& random) {
  const int axes = random.pick({0, 0, 1, 2, 2, 2, 3});
  Layer layer{random_window(random, axes)};
  const int kind = axes == 0 ? 0 : random.integer(0, 3);
  if (kind == 3) {
    layer.shape = {random.pick({2, 8, 15, 16, 17, 64, 65, 96}), 1, 1};
  } else if (kind == 2) {
    layer.shape = {random.integer(2, 3), random.pick({1, 2, 9, 17}), random.pick({1, 2, 3, 8})};
  } else {
    layer.shape = {1, random.pick({1, 7, 16, 17, 33, 64, 65}),
                   axes == 0 ? random.pick({1, 63, 64, 65, 257, 1027}) : random.pick({1, 3, 4, 5, 32})};
  }
  layer.shape.taps = layer.window.taps();
  if (axes > 0 && layer.window.axes.back().dilation == 1) layer.shape.adjacent_taps = layer.window.axes.back().kernel;
  return layer;
}

struct IntegerCase {
  Layer layer;
  std::vector<std::byte> input, weights;
  ByteParams input_params;
  bool signed_weights = true;
  std::vector<std::int32_t> zero_points{0}, bias;

  std::vector<std::int32_t> reference() const {
    auto sums = layer.reference([&](std::int64_t at, std::int64_t weight, std::int64_t channel) -> std::int32_t {
      return (value_of(input[at], input_params.is_signed) - input_params.zero_point) *
             (value_of(weights[weight], signed_weights) - zero_points[channel % zero_points.size()]);
    });
    for (std::size_t i = 0; i < sums.size() && !bias.empty(); ++i) sums[i] += bias[i % bias.size()];
    return sums;
  }

  IntegerFilter pack(const Isa& isa) const {
    return pack_filter(isa, layer.shape, {weights.data(), signed_weights, layer.strides(), zero_points}, layer.window);
  }

  template <class T>
  std::vector<T> run(const Isa& isa, IntegerEpilogue epilogue, int threads = 1) const {
    Context context(isa, threads);
    std::vector<T> output(layer.window.output_pixels() * layer.shape.output_channels());
    epilogue.bias = bias;
    convolve(context, layer.window, {input.data(), input_params}, pack(isa), epilogue,
             reinterpret_cast<std::byte*>(output.data()));
    return output;
  }
};

IntegerCase random_case(Random& random, const Layer& layer) {
  IntegerCase test{.layer = layer, .signed_weights = random.coin()};
  test.input = random.bytes(test.layer.input_size());
  test.weights = random.bytes(test.layer.weight_size());
  if (random.coin()) {  // only the ends of both types' ranges
    for (auto* bytes : {&test.input, &test.weights}) {
      for (std::byte& value : *bytes) value = static_cast<std::byte>(random.pick({0, 127, 128, 255}));
    }
  }
  const auto zero_point = [&](bool is_signed) { return random.integer(0, 255) - (is_signed ? 128 : 0); };
  test.input_params.is_signed = random.coin();
  test.input_params.zero_point = zero_point(test.input_params.is_signed);
  test.zero_points.resize(random.coin() ? 1 : test.layer.shape.output_channels());
  if (random.coin()) std::ranges::generate(test.zero_points, [&] { return zero_point(test.signed_weights); });
  test.bias.resize(random.coin() ? 0 : test.layer.shape.output_channels());
  std::ranges::generate(test.bias, [&] { return random.integer(-100000, 100000); });
  return test;
}

IntegerCase random_case(Random& random) { return random_case(random, random_layer(random)); }

/// The weights become int8 within `limit`, without a zero point.
void make_symmetric(IntegerCase& test, Random& random, int limit) {
  test.signed_weights = true;
  test.zero_points = {0};
  for (std::byte& weight : test.weights) weight = static_cast<std::byte>(random.integer(-limit, limit));
}

WindowAxis random_axis(Random& random, int input, int kernel, int stride) {
  const int before = random.integer(0, kernel - 1),
            after = random.integer(std::max(kernel - before - input, 0), kernel);
  return {input, (before + input + after - kernel) / stride + 1, kernel, stride, 1, before, after};
}

/// The sums, and the bytes that a tile may write from its registers, on every instruction set and some threads.
void check_everywhere(const IntegerCase& test, Random& random) {
  const std::vector<std::int32_t> sums = test.reference();
  const std::array multiplier{1.0F / 512};
  const ByteRounding rounding{random.integer(0, 255), 0, 255};
  std::vector<std::byte> bytes;
  bytes.reserve(sums.size());
  for (const std::int32_t sum : sums)
    bytes.push_back(
        static_cast<std::byte>(quantize_value(static_cast<float>(sum), 512, rounding.zero_point, {0, 255})));
  for (const Isa& isa : supported_isas()) {
    const int threads = random.integer(1, 3);
    CAPTURE(isa.name, threads);
    REQUIRE((test.run<std::int32_t>(isa, {.output = Output::sums}, threads) == sums));
    REQUIRE((test.run<std::byte>(isa, {.multipliers = multiplier, .rounding = rounding}, threads) == bytes));
  }
}

}  // namespace

TEST_CASE("integer sums are exact for any operands, on every instruction set") {
  for (int seed = 0; seed < 120; ++seed) {
    Random random(seed);
    const IntegerCase test = random_case(random);
    const std::vector<std::int32_t> expected = test.reference();
    for (const Isa& isa : native_and_emulated_isas()) {
      CAPTURE(seed, isa.name);
      REQUIRE((test.run<std::int32_t>(isa, {.output = Output::sums}) == expected));
    }
  }
}

TEST_CASE("the epilogue scales in float32, rounds to even and clamps") {
  for (int seed = 0; seed < 100; ++seed) {
    Random random(seed);
    const IntegerCase test = random_case(random);
    std::vector<float> multipliers(test.layer.shape.output_channels());
    // A power of two makes exact ties.
    std::ranges::generate(multipliers, [&] { return random.coin() ? 1.0F / 256 : random.real(1e-4F, 1e-2F); });
    const int least = random.coin() ? -128 : 0;
    const ByteRounding rounding{least + random.integer(0, 255), least + random.pick({0, 20}),
                                least + random.pick({200, 255})};
    std::vector<float> floats;
    std::vector<std::byte> bytes;
    for (const std::int32_t sum : test.reference()) {
      floats.push_back(static_cast<float>(sum) * multipliers[floats.size() % multipliers.size()]);
      bytes.push_back(
          static_cast<std::byte>(quantize_value(floats.back(), 1, rounding.zero_point, {rounding.min, rounding.max})));
    }
    for (const Isa& isa : supported_isas()) {
      CAPTURE(seed, isa.name);
      REQUIRE((test.run<float>(isa, {.output = Output::floats, .multipliers = multipliers}) == floats));
      REQUIRE((test.run<std::byte>(isa, {.multipliers = multipliers, .rounding = rounding}) == bytes));
    }
  }
}

TEST_CASE("a large layer gives the same sums on any number of threads") {
  Random random(3);
  // The second filter is too large to stay in the cache, which changes the order of the tasks.
  const std::int64_t inputs = GENERATE(16, 480), length = inputs == 16 ? 40 : 9;
  const WindowAxis axis{.input = length, .output = length, .kernel = 3, .pad_begin = 1, .pad_end = 1};
  IntegerCase test{.layer = {{1, {axis, axis}}, {1, 130, inputs, 9, 3}}, .input_params = {.zero_point = 9}};
  test.input = random.bytes(test.layer.input_size());
  test.weights = random.bytes(test.layer.weight_size());
  const std::vector<std::int32_t> expected = test.reference();
  for (const int threads : {1, 2, 3, 7})
    CHECK((test.run<std::int32_t>(find_isa("auto"), {.output = Output::sums}, threads) == expected));
}

TEST_CASE("weights are corrected only where one of ONNX Runtime's pairs could saturate") {
  // Three channels by three columns: the second row of the kernel starts in the middle of a pair.
  const WindowAxis axis{.input = 3, .output = 1, .kernel = 3};
  IntegerCase test{.layer = {{1, {axis, axis}}, {1, 1, 3, 9, 3}}};
  test.input.assign(27, std::byte{255});
  const auto [first, second, partner_is_next, splits] =
      GENERATE(table<int, int, bool, bool>({{64, 64, true, false},
                                            {127, 1, true, false},
                                            {-127, -1, true, false},
                                            {127, -128, true, false},
                                            {65, 64, true, true},
                                            {-65, -64, true, true},
                                            {127, 127, false, false}}));
  for (const Isa& isa : native_and_emulated_isas()) {
    for (int k = partner_is_next ? 0 : 1; k < 26; k += 2) {
      CAPTURE(isa.name, k, first, second);
      test.weights.assign(27, std::byte{0});
      test.weights[k % 3 * 9 + k / 3] = static_cast<std::byte>(first);
      test.weights[(k + 1) % 3 * 9 + (k + 1) / 3] = static_cast<std::byte>(second);
      const bool crosses_rows = (k + 1) % 9 == 0;
      const IntegerFilter filter = test.pack(isa);
      REQUIRE((filter.split || !filter.excesses.empty()) == (splits && !crosses_rows && isa.tiles->dense.saturates));
      REQUIRE(test.run<std::int32_t>(isa, {.output = Output::sums})[0] == 255 * (first + second));
    }
  }
}

TEST_CASE("depthwise layers on bundles of lines are exact") {
  for (int seed = 0; seed < 60; ++seed) {
    CAPTURE(seed);
    Random random(seed);
    const Window window{
        random.pick({1, 1, 2}),
        {random_axis(random, random.pick({1, 2, 7, 30}), random.pick({2, 3, 5, 7}), random.integer(1, 4)),
         random_axis(random, random.pick({1, 7, 70}), random.pick({1, 3, 5}), random.integer(1, 2))}};
    IntegerCase test = random_case(random, {window, {random.pick({2, 17, 32, 48, 64, 100}), 1, 1, window.taps()}});
    if (seed % 4 != 0) make_symmetric(test, random, 127);
    check_everywhere(test, random);
    for (const Isa& isa : native_and_emulated_isas()) {
      if (seed % 4 != 0) REQUIRE((test.pack(isa).bundled != nullptr) == (isa.tiles->bundles.interleave != nullptr));
      if (seed < 8) REQUIRE((test.run<std::int32_t>(isa, {.output = Output::sums}) == test.reference()));
    }
  }
}

TEST_CASE("Winograd's method is exact, up to the largest sums that it accepts") {
  for (int seed = 0; seed < 12; ++seed) {
    Random random(seed);
    const bool extreme = seed < 4;
    const Window window{random.pick({1, 2}),
                        {random_axis(random, extreme ? 5 : random.pick({1, 6, 17}), 3, 1),
                         random_axis(random, extreme ? 6 : random.pick({3, 8, 21}), 3, 1)}};
    // 255 * 128 * 9 * 114 is just below 2^25.
    const FilterShape shape{1, extreme ? 3 : random.pick({5, 16, 70}), extreme ? 114 : random.pick({1, 7, 33}), 9, 3};
    IntegerCase test = random_case(random, {window, shape});
    make_symmetric(test, random, 127);
    if (extreme) {
      test.input_params = {};
      test.weights.assign(test.weights.size(), static_cast<std::byte>(seed % 2 == 0 ? -128 : 127));
      for (std::byte& value : test.input) value = static_cast<std::byte>(seed < 2 || random.coin() ? 255 : 0);
    }
    const std::vector<std::int32_t> expected = test.reference();
    for (const Isa& isa : native_and_emulated_isas()) {
      if (!isa.tiles->winograd.transform_input || (isa.name.starts_with("emulated") && seed % 6 != 0)) continue;
      CAPTURE(seed, isa.name);
      const ByteWeights weights{test.weights.data(), true, test.layer.strides(), test.zero_points};
      IntegerFilter filter = pack_filter(isa, shape, weights);
      filter.winograd = pack_winograd(isa, shape, weights);
      REQUIRE(filter.winograd);
      Context context(isa, 1 + seed % 3);
      std::vector<std::int32_t> sums(expected.size());
      convolve(context, window, {test.input.data(), test.input_params}, filter,
               {.output = Output::sums, .bias = test.bias}, reinterpret_cast<std::byte*>(sums.data()));
      REQUIRE((sums == expected));
    }
  }
}

TEST_CASE("a layer takes Winograd's method unless its sums could be too large for it") {
  Random random(5);
  const WindowAxis axis{.input = 32, .output = 32, .kernel = 3, .pad_begin = 1, .pad_end = 1};
  IntegerCase test = random_case(random, {{1, {axis, axis}}, {1, 32, 128, 9, 3}});
  make_symmetric(test, random, 127);
  const bool too_large = GENERATE(false, true);
  if (too_large) std::fill_n(test.weights.begin(), test.layer.shape.depth(), std::byte{127});
  for (const Isa& isa : native_and_emulated_isas())
    CHECK((test.pack(isa).winograd != nullptr) == (!too_large && isa.tiles->winograd.transform_input));
  check_everywhere(test, random);
}

TEST_CASE("skipping lines of zero padding changes no sum") {
  for (int seed = 0; seed < 24; ++seed) {
    CAPTURE(seed);
    Random random(seed);
    const int kernel = random.pick({2, 3, 5});
    const Window window{1,
                        {random_axis(random, random.pick({1, 4, 9}), kernel, random.integer(1, 2)),
                         random_axis(random, random.pick({2, 9}), kernel, 1)}};
    IntegerCase test =
        random_case(random, {window, {1, random.pick({8, 64}), random.pick({131, 256}), window.taps(), kernel}});
    make_symmetric(test, random, seed % 3 == 0 ? 127 : 64);
    test.input_params.zero_point = test.input_params.is_signed ? -128 : 0;
    check_everywhere(test, random);
  }
}

TEST_CASE("a few pairs that break the rule are corrected one by one") {
  for (int seed = 0; seed < 60; ++seed) {
    CAPTURE(seed);
    Random random(seed);
    IntegerCase test = random_case(random);
    make_symmetric(test, random, 70);
    if (random.coin()) test.zero_points = {3};
    check_everywhere(test, random);
  }
  Random random(1);
  IntegerCase test = random_case(random, {{.batch = 9}, {1, 64, 256}});
  make_symmetric(test, random, 70);
  for (const Isa& isa : native_and_emulated_isas()) {
    CHECK(test.pack(isa).excesses.empty() != isa.tiles->dense.saturates);
    CHECK_FALSE(test.pack(isa).split);
  }
}

TEST_CASE("float convolution matches its definition on every instruction set") {
  for (int seed = 0; seed < 100; ++seed) {
    Random random(seed);
    const Layer layer = random_layer(random);
    const std::vector<float> input = random.normal(layer.input_size()), weights = random.normal(layer.weight_size());
    const std::vector<float> bias = random.normal(layer.shape.output_channels());
    const auto sums = layer.reference(
        [&](std::int64_t at, std::int64_t weight, std::int64_t) { return double{input[at]} * weights[weight]; });
    for (const Isa& isa : supported_isas()) {
      Context context(isa, 2);
      std::vector<float> output(sums.size());
      convolve(context, layer.window, input.data(), pack_filter(isa, layer.shape, weights.data(), layer.strides()),
               {bias, -3, 5}, output.data());
      std::size_t wrong = 0;
      for (std::size_t i = 0; i < sums.size(); ++i) {
        wrong += std::abs(output[i] - std::clamp(sums[i] + bias[i % bias.size()], -3.0, 5.0)) < 1e-3 ? 0 : 1;
      }
      CAPTURE(seed, isa.name);
      REQUIRE(wrong == 0);
    }
  }
}

TEST_CASE("Winograd's method on floats matches the definition, on any number of threads") {
  std::size_t transformed = 0;
  for (int seed = 0; seed < 12; ++seed) {
    Random random(seed);
    const auto axis = [&] { return random_axis(random, random.integer(18, 30), 3, 1); };
    const Layer layer{{random.integer(1, 2), {axis(), axis()}},
                      {1, random.pick({48, 65}), random.pick({47, 64}), 9, 3}};
    const std::vector<float> input = random.normal(layer.input_size()), weights = random.normal(layer.weight_size());
    const auto sums = layer.reference(
        [&](std::int64_t at, std::int64_t weight, std::int64_t) { return double{input[at]} * weights[weight]; });
    for (const Isa& isa : supported_isas()) {
      const auto run = [&](int threads) {
        Context context(isa, threads);
        const FloatFilter filter = pack_filter(context, layer.shape, weights.data(), layer.strides(), layer.window);
        transformed += filter.winograd ? 1 : 0;
        std::vector<float> output(sums.size());
        convolve(context, layer.window, input.data(), filter, {}, output.data());
        return output;
      };
      CAPTURE(seed, isa.name);
      const std::vector<float> output = run(1);
      REQUIRE(std::ranges::equal(output, sums, [](float found, double sum) { return std::abs(found - sum) < 5e-3; }));
      REQUIRE((run(3) == output));
    }
  }
  const auto has_kernels = [](const Isa& isa) { return isa.vectors->float_winograd.transform_input != nullptr; };
  CHECK((transformed > 0) == std::ranges::any_of(supported_isas(), has_kernels));
}

}  // namespace qfuse::kernels
