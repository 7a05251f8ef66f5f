#include "kernels/pool.h"

#include "support/catch.h"
#include "support/windows.h"

namespace qfuse::kernels {
namespace {

using namespace testing;

struct Expected {
  std::vector<float> maxima, averages;
  std::vector<int> rounded_averages;
};

Expected reference(const Pooling& pooling, const std::vector<float>& input, ByteParams from, ByteParams to) {
  Expected expected;
  for (std::int64_t at = 0; at < pooling.window.output_pixels() * pooling.channels; ++at) {
    float greatest = -INFINITY, sum = 0, count = 0;
    for (std::int64_t tap = 0; tap < pooling.window.taps(); ++tap) {
      const std::int64_t pixel = pixel_under(pooling.window, at / pooling.channels, tap);
      count += pixel >= 0 || pooling.count_padding ? 1 : 0;
      if (pixel < 0) continue;
      greatest = std::max(greatest, input[pixel * pooling.channels + at % pooling.channels]);
      sum += input[pixel * pooling.channels + at % pooling.channels];
    }
    expected.maxima.push_back(greatest);
    expected.averages.push_back(sum * (1 / count));
    expected.rounded_averages.push_back(quantize_value(sum * (from.scale / (to.scale * count)), 1, to.zero_point,
                                                       {to.rounding().min, to.rounding().max}));
  }
  return expected;
}

}  // namespace

TEST_CASE("pooling matches its definition on every instruction set") {
  for (int seed = 0; seed < 100; ++seed) {
    Random random(seed);
    const Pooling pooling{random_window(random, random.integer(1, 3)), random.pick({1, 5, 16, 33, 64, 70}),
                          random.coin()};
    const bool is_signed = random.coin();
    const ByteParams from{0.03F, random.integer(0, 127), is_signed}, to{0.02F, random.integer(0, 127), is_signed};
    const std::vector<std::byte> bytes = random.bytes(input_pixels(pooling.window) * pooling.channels);
    std::vector<float> centred(bytes.size());  // small integers, so that float sums are exact
    std::ranges::transform(bytes, centred.begin(),
                           [&](std::byte value) { return value_of(value, is_signed) - from.zero_point; });
    const Expected expected = reference(pooling, centred, from, to);

    for (const Isa& isa : supported_isas()) {
      CAPTURE(seed, isa.name);
      Context context(isa, 2);
      std::vector<float> floats(expected.maxima.size());
      std::vector<std::byte> output(floats.size());
      max_pool(context, pooling, centred.data(), floats.data());
      REQUIRE((floats == expected.maxima));
      average_pool(context, pooling, centred.data(), floats.data());
      REQUIRE((floats == expected.averages));
      max_pool(context, pooling, bytes.data(), is_signed, output.data());
      REQUIRE(std::ranges::equal(output, expected.maxima, {}, [&](std::byte value) {
        return static_cast<float>(value_of(value, is_signed) - from.zero_point);
      }));
      average_pool(context, pooling, {bytes.data(), from}, {output.data(), to});
      REQUIRE(std::ranges::equal(output, expected.rounded_averages, {},
                                 [&](std::byte value) { return value_of(value, is_signed); }));
    }
  }
}

TEST_CASE("a padded batch whose size would overflow is refused") {
  const WindowAxis axis{.output = 2, .stride = (std::int64_t{1} << 36) - 1};
  const Pooling pooling{{.batch = 1 << 28, .axes = {axis}}};
  Context context(find_isa("scalar"));
  std::byte pixel{};
  CHECK_THROWS_AS(max_pool(context, pooling, &pixel, /*is_signed=*/false, &pixel), InputError);
}

}  // namespace qfuse::kernels
