// The public kernels, against sums written out.
#include <cmath>

#include "kernels/isa.h"
#include "qfuse/kernels.h"
#include "support/catch.h"
#include "support/random.h"

namespace qfuse::compute {
namespace {

using Bytes = std::vector<std::uint8_t>;

template <class T>
std::vector<T> random_integers(testing::Random& random, std::int64_t count) {
  std::vector<T> values(count);
  for (T& value : values) value = static_cast<T>(random.integer(-128, 127));
  return values;
}

}  // namespace

TEST_CASE("the public convolution is exact, on an engine's threads") {
  testing::Random random(3);
  int shared_jobs = 0;
  const ThreadPool backwards = [&](int tasks, const std::function<void(int)>& task) {
    ++shared_jobs;
    while (tasks-- > 0) task(tasks);
  };
  for (int trial = 0; trial < 12; ++trial) {
    const std::int64_t groups = random.pick({1, 2, 16}), inputs = random.pick({1, 5}), each = random.pick({1, 9});
    const Window window{{3, random.integer(1, 3)}, {random.integer(1, 2), 1}, {1, random.integer(1, 2)}, {1, 0, 2, 1}};
    const ImageShape in{2, 30, 33, groups * inputs}, out = output_shape(in, window, groups * each);
    const auto [rows, columns] = window.kernel;
    const auto image = random_integers<std::uint8_t>(random, in.batch * in.height * in.width * in.channels);
    const auto filter = random_integers<std::int8_t>(random, out.channels * inputs * rows * columns);
    const auto bias = random_integers<std::int32_t>(random, out.channels);
    Bytes expected(out.batch * out.height * out.width * out.channels);
    for (std::int64_t at = 0; at < std::ssize(expected); ++at) {
      const std::int64_t channel = at % out.channels, pixel = at / out.channels, depth = inputs * rows * columns;
      std::int32_t sum = bias[channel];
      for (std::int64_t k = 0; k < depth; ++k) {
        const std::int64_t y = pixel / out.width % out.height * window.strides[0] + k / columns % rows - 1;
        const std::int64_t x = pixel % out.width + k % columns * window.dilations[1];
        if (y < 0 || y >= in.height || x >= in.width) continue;
        const std::int64_t source = (pixel / out.width / out.height * in.height + y) * in.width + x;
        sum += (image[source * in.channels + channel / each * inputs + k / columns / rows] - 100) *
               filter[channel * depth + k];
      }
      expected[at] = static_cast<std::uint8_t>(std::clamp(std::nearbyint(sum / 512.0) + 120, 0.0, 255.0));
    }
    for (const kernels::Isa& isa : kernels::supported_isas()) {
      Context context({3, std::string(isa.name), backwards});
      const Weights weights(context, filter, out.channels, std::array{0.25F}, window, groups);
      Bytes found(expected.size());
      convolve(context, {image, {0.5F, 100}}, in, weights, bias, {found, {64, 120}});
      CHECK((found == expected));
    }
  }
  CHECK(shared_jobs > 0);
}

TEST_CASE("the other public kernels") {
  Context context;
  const Bytes values{10, 12, 14, 20};
  const Input input{values, {0.5F, 10}};  // 0, 1, 2, 5
  Bytes found(4), one(1);
  add(context, input, input, {found, {1, 3}});
  CHECK(found == Bytes{3, 5, 7, 13});
  multiply(context, input, input, {found, {1, 0}});
  CHECK(found == Bytes{0, 1, 4, 25});
  std::array<std::uint8_t, 256> table{};
  table[12] = 200;
  look_up(context, values, table, found);
  CHECK(found == Bytes{0, 200, 0, 0});
  max_pool(context, values, {1, 2, 2, 1}, {.kernel = {2, 2}}, one);
  CHECK(one[0] == 20);
  average_pool(context, input, {1, 2, 2, 1}, {.kernel = {2, 2}}, {one, {1, 0}});
  CHECK(one[0] == 2);
  std::vector<float> reals(4);
  dequantize(context, input, reals);
  CHECK(reals == std::vector<float>{0, 1, 2, 5});
  quantize(context, reals, {found, input.quantization});
  CHECK(found == values);

  const Weights matrix(context, std::array<std::int8_t, 4>{1, 2, -1, 4}, 2, std::array{1.0F, 0.5F});
  gemm(context, input, matrix, std::array{2, 0}, reals);
  CHECK(reals == std::vector<float>{3, 2, 13, 9});
  gemm(context, input, matrix, {}, {found, {1, 1}});
  CHECK(found == Bytes{3, 3, 13, 10});

  CHECK_THROWS_AS(gemm(context, input, matrix, {}, {one, {}}), InputError);
  CHECK_THROWS_AS(add(context, input, input, {found, {0, 0}}), InputError);
  CHECK_THROWS_AS(max_pool(context, values, {1, 2, 2, 1}, {.kernel = {3, 3}}, one), InputError);
  CHECK_THROWS_AS(Weights(context, std::array<std::int8_t, 3>{}, 2, std::array{1.0F}), InputError);
}

}  // namespace qfuse::compute
