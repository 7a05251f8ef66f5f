#include "runtime/weight_cache.h"

#include "kernels/unpacked.h"
#include "support/catch.h"
#include "support/random.h"

namespace qfuse::runtime {

TEST_CASE("the cache has one budget, and gets its bytes back") {
  constexpr std::size_t kBytes = std::size_t{600} << 20;
  CHECK(lease_cache(kBytes, 1000) == nullptr);
  std::shared_ptr<void> held = lease_cache(kBytes, 1);
  CHECK(held != nullptr);
  CHECK(lease_cache(kBytes, 1) == nullptr);
  held.reset();
  CHECK(lease_cache(kBytes, 1) != nullptr);
}

TEST_CASE("a matrix that is not kept gives the same bits") {
  testing::Random random(4);
  for (const kernels::Isa& isa : kernels::supported_isas()) {
    for (int turn = 0; turn < 12; ++turn) {
      kernels::Context context(isa, random.integer(1, 3));
      const std::int64_t rows = random.pick({1, 2, 7, 260}), depth = random.integer(1, 400);
      const std::int64_t columns = random.pick({1, 5, 129, 300});
      const kernels::FilterShape shape{.outputs = columns, .inputs = depth};
      const auto strides = random.coin() ? kernels::WeightStrides{depth, 1, 0} : kernels::WeightStrides{1, columns, 0};
      const std::vector<float> input = random.normal(rows * depth), weights = random.normal(depth * columns),
                               bias = random.normal(random.coin() ? columns : 0);
      std::vector<float> expected(rows * columns), found(expected.size());
      convolve(context, {.batch = rows}, input.data(), pack_filter(isa, shape, weights.data(), strides), {bias},
               expected.data());
      multiply_unpacked(context, rows, input.data(), shape, weights.data(), strides, bias, found.data());
      REQUIRE(found == expected);
    }
  }
}

}  // namespace qfuse::runtime
