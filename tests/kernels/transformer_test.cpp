#include <cmath>

#include "kernels/blocked.h"
#include "kernels/conv.h"
#include "kernels/rounded.h"
#include "support/catch.h"
#include "support/isas.h"
#include "support/random.h"

namespace qfuse::kernels {

using testing::Random;

namespace {

bool are_close(const std::vector<float>& found, const std::vector<float>& expected, float relative, float absolute) {
  return std::ranges::equal(found, expected, [=](float a, float b) {
    return a == b || std::abs(a - b) <= relative * std::abs(b) + absolute || (std::isnan(a) && std::isnan(b));
  });
}

struct BlockedCase {
  BlockedShape shape;
  std::int64_t rows;
  std::vector<std::byte> codes;  // [output][step]
  std::vector<float> scales, zero_points, input, bias, weights;

  /// The codes keep to `used` bits.
  BlockedCase(Random& random, int bits, int used)
      : shape{random.pick({1, 17, 64, 130}), random.pick({5, 64, 300}), random.pick({16, 32, 64, 256}), bits},
        rows(random.pick({1, 1, 2, 7, 29})),
        codes(random.bytes(shape.outputs * shape.depth)),
        scales(random.normal(shape.outputs * shape.blocks(), 1.0F / static_cast<float>(1 << used))),
        zero_points(scales.size(), 1),
        input(random.normal(rows * shape.depth)),
        bias(random.normal(shape.outputs)) {
    if (random.coin()) std::ranges::generate(zero_points, [&] { return random.integer(0, (1 << used) - 1); });
    if (random.coin()) {  // as from weights of bfloat16
      for (float& scale : scales) scale = std::bit_cast<float>(std::bit_cast<std::uint32_t>(scale) & 0xffff0000);
    }
    if (random.integer(0, 3) == 0) {  // the sums that come nearest to overflowing
      std::ranges::fill(codes, std::byte{0xff});
      std::ranges::fill(input, random.coin() ? -0.1F : 0.1F);
    }
    for (std::int64_t i = 0; i < std::ssize(codes); ++i) {
      codes[i] &= static_cast<std::byte>((1 << used) - 1);
      const std::int64_t block = i / shape.depth * shape.blocks() + i % shape.depth / shape.block_size;
      weights.push_back((static_cast<float>(std::to_integer<int>(codes[i])) - zero_points[block]) * scales[block]);
    }
  }

  std::vector<float> run(const Isa& isa, int threads) const {
    const BlockedWeights source{codes.data(),          false, {shape.depth, 1, 0}, scales.data(), zero_points.data(),
                                {shape.blocks(), 1, 0}};
    Context context(isa, threads);
    std::vector<float> output(rows * shape.outputs);
    multiply(context, rows, input.data(), pack_blocked(isa, shape, source), bias, output.data());
    return output;
  }

  RoundedFilter rounded(const Isa& isa) const {
    const std::int64_t stride = shape.blocks() * shape.block_size * shape.bits / 8;
    std::vector<std::byte> packed(shape.outputs * stride);
    for (std::int64_t i = 0; i < std::ssize(codes); ++i) {
      const std::int64_t bit = i % shape.depth * shape.bits;
      packed[i / shape.depth * stride + bit / 8] |= codes[i] << bit % 8;
    }
    return pack_rounded(
        isa, shape,
        {packed.data(), false, {stride, 1, 0}, scales.data(), zero_points.data(), {shape.blocks(), 1, 0}, true});
  }

  std::vector<float> run_rounded(const Isa& isa, int threads) const {
    const RoundedFilter filter = rounded(isa);
    Context context(isa, threads);
    std::vector<float> output(rows * shape.outputs);
    multiply(context, rows, input.data(),
             {{{&filter, bias, {}, reinterpret_cast<std::byte*>(output.data()), shape.outputs}}});
    return output;
  }

  std::vector<float> run_dequantized(const Isa& isa) const {
    Context context(isa);
    std::vector<float> output(rows * shape.outputs);
    const FloatFilter filter =
        pack_filter(isa, {.outputs = shape.outputs, .inputs = shape.depth}, weights.data(), {shape.depth, 1, 0});
    convolve(context, {.batch = rows}, input.data(), filter, {bias}, output.data());
    return output;
  }
};

}  // namespace

TEST_CASE("packed weights give the bits of dequantized ones, for one row or many") {
  Random random(1);
  for (int round = 0; round < 36; ++round) {
    const BlockedCase c(random, 2 << (round % 3), 2 << (round % 3));
    CAPTURE(round);
    for (const Isa& isa : supported_isas()) CHECK(c.run(isa, 1 + round % 2) == c.run_dequantized(isa));
  }
}

TEST_CASE("packed weights with a rounded input give the same bits on every instruction set") {
  Random random(2);
  for (int round = 0; round < 112; ++round) {
    const int used = 2 + round % 7;
    const BlockedCase c(random, random.coin() ? 8 : static_cast<int>(std::bit_ceil<unsigned>(used)), used);
    CAPTURE(round);
    const std::vector<float> expected = c.run_rounded(find_isa("scalar"), 1);
    CHECK(are_close(expected, c.run_dequantized(find_isa("auto")), 1e-4F,
                    0.05F * std::sqrt(static_cast<float>(c.shape.depth))));
    for (const Isa& isa :
         c.rows > 2 ? std::vector(supported_isas().begin(), supported_isas().end()) : native_and_emulated_isas())
      CHECK(c.run_rounded(isa, 2) == expected);
    CHECK(c.rounded(find_isa("auto")).shape.bits <= (c.shape.block_size == 16 ? used + used % 2 : used));
  }
}

TEST_CASE("Gelu and SiLU are close to their definitions, far into the tails") {
  const FloatFunction function = GENERATE(FloatFunction::gelu, FloatFunction::gelu_tanh, FloatFunction::silu);
  std::vector<float> input = Random(3).normal(2001, 3);
  input.insert(input.end(), {0, 1e-20F, -200, 80, 1e30F, -1e30F, INFINITY, NAN});
  std::vector<float> expected(input.size()), found(input.size());
  map_floats(Context(find_isa("scalar")), function, input.data(), std::ssize(input), expected.data());
  for (const Isa& isa : supported_isas()) {
    map_floats(Context(isa), function, input.data(), std::ssize(input), found.data());
    CHECK(are_close(found, expected, 1e-6F, 1e-8F));
  }
}

TEST_CASE("Softmax, norms and extremes of a row match the scalar reference at every length") {
  const std::size_t length = GENERATE(1, 7, 16, 33, 2051);
  Random random(length);
  std::vector<float> input = random.normal(length, 5), gains = random.normal(length), mask(length);
  for (std::size_t i = 1; i < length; i += 3) mask[i] = -INFINITY;
  const auto run = [&](const Isa& isa) {
    const RowKernels& rows = isa.vectors->rows;
    std::vector<float> results(3 * length + 2);
    CHECK(rows.softmax(input.data(), length, 0.5F, mask.data(), results.data()));
    rows.normalize(input.data(), length, {gains.data(), gains.data(), 1e-5F, true}, &results[length]);
    rows.normalize(input.data(), length, {gains.data(), nullptr, 1e-5F, false}, &results[2 * length]);
    rows.extremes(input.data(), length, &results[3 * length], &results.back());
    return results;
  };
  for (const Isa& isa : supported_isas()) {
    CHECK(are_close(run(isa), run(find_isa("scalar")), 2e-6F, 5e-7F));
    std::vector<float> nothing(length, -INFINITY);
    CHECK_FALSE(isa.vectors->rows.softmax(nothing.data(), length, 1, nullptr, nothing.data()));
    CHECK(std::isnan(nothing.back()));
  }
}

}  // namespace qfuse::kernels
