#include <limits>

#include "core/allocation.h"
#include "core/convert.h"
#include "core/deadline.h"
#include "core/quant_params.h"
#include "core/shape.h"
#include "core/strided.h"
#include "support/catch.h"
#include "support/random.h"

namespace qfuse {

using Floats = std::vector<float>;
using Ints = std::vector<std::int32_t>;

TEST_CASE("a reused block comes zeroed, is never lent twice, and may outlive the reuse") {
  constexpr std::size_t kSize = 3 << 20;
  std::shared_ptr<std::byte> kept;
  {
    const BlockReuse reuse;
    kept = allocate_bytes(kSize);
    const std::byte* const first = kept.get();
    kept.get()[kSize / 2] = std::byte{1};
    kept.reset();
    kept = allocate_bytes(kSize - 100);
    CHECK((kept.get() == first && kept.get()[kSize / 2] == std::byte{0}));
    CHECK(allocate_bytes(kSize).get() != first);
    kept.get()[7] = std::byte{7};
  }
  CHECK(kept.get()[7] == std::byte{7});
}

TEST_CASE("a deadline allows what fits, and its parts tell it of a cut") {
  CHECK(Deadline().part(0.1).most(9, 1e100) == 9);
  const Deadline deadline(1e6);
  CHECK((deadline.most(9, 1e5) == 9 && !deadline.has_cut()));
  CHECK((deadline.part(0.45).most(9, 1e5) == 4 && deadline.has_cut()));
}

TEST_CASE("quantizing rounds ties to even, saturates, and sends NaN to the minimum") {
  const QuantParams params{ElementType::int8, {2}, {1}};
  const Tensor real = vector_tensor<float>({1, 3, 5, -1, -3, 1e9F, -INFINITY, NAN});
  CHECK(to_vector<std::int32_t>(quantized(real, params)) == Ints{1, 3, 3, 1, -1, 127, -128, -128});
}

TEST_CASE("per-axis parameters follow their axis") {
  const QuantParams params{ElementType::uint8, {1, 2, 4}, {0, 10, 20}, -1};
  const Tensor real = Tensor::of<float>({2, 3}, {4, 4, 4, 8, 8, 8});
  CHECK(to_vector<std::int32_t>(quantized(real, params)) == Ints{4, 12, 21, 8, 14, 22});
  CHECK(to_vector<float>(dequantized(quantized(real, params), params)) == to_vector<float>(real));
  CHECK_FAILS(quantized(real.reshaped({3, 2}), params), InputError, "expected 2 scales for axis 1, found 3");
}

TEST_CASE("for any range, zero is exact and both ends are within half a step") {
  testing::Random random(1);
  const Scheme scheme{GENERATE(ElementType::uint8, ElementType::int8), GENERATE(false, true)};
  for (int trial = 0; trial < 500; ++trial) {
    const float size = std::pow(10.0F, random.real(-12, 30));
    const auto [min, max] = std::minmax({random.real(-1, 1) * size, random.real(-1, 1) * size});
    const QuantParams params = params_for_range({min, max}, scheme);
    const Floats restored =
        to_vector<float>(dequantized(quantized(vector_tensor<float>({0, min, max}), params), params));
    REQUIRE(restored[0] == 0);
    REQUIRE(std::abs(restored[1] - min) <= 0.501F * params.scale());
    REQUIRE(std::abs(restored[2] - max) <= 0.501F * params.scale());
    if (scheme.symmetric) REQUIRE(params.zero_point() == (scheme.type == ElementType::uint8 ? 128 : 0));
  }
}

TEST_CASE("degenerate ranges give usable scales") {
  constexpr float kMax = std::numeric_limits<float>::max();
  CHECK(params_for_range({0, 0}, {}).scale() == 1.0F / 255);
  CHECK(params_for_range({0, 1e-44F}, {}).scale() == kSmallestScale);
  CHECK(std::isfinite(params_for_range({-kMax, kMax}, {}).scale()));
}

TEST_CASE("shapes that are negative or overflow are refused") {
  CHECK(element_count(Shape{2, 0, 3}) == 0);
  CHECK_FAILS(Tensor(ElementType::float32, {2, -1}), InputError, "negative");
  CHECK_FAILS(Tensor(ElementType::float32, {1LL << 40, 1LL << 40}), InputError, "too large");
  CHECK_FAILS(broadcast_shape({2, 3}, {4}), InputError, "[2, 3] and [4] do not broadcast");
}

TEST_CASE("a tensor refuses another element type or size") {
  const Tensor tensor = vector_tensor<float>({1, 2});
  CHECK_FAILS(tensor.values<std::int64_t>(), InputError, "expected a tensor of int64, found one of float32");
  CHECK_FAILS(tensor.reshaped({3}), InputError, "holds 3 elements, not 2");
}

TEST_CASE("conversions saturate, and pass through float16") {
  const Tensor real = vector_tensor<float>({1e20F, -1e20F, NAN, -2.75F});
  CHECK(to_vector<std::int32_t>(real) == Ints{INT32_MAX, INT32_MIN, 0, -2});
  CHECK(to_vector<float>(converted(vector_tensor<float>({0.1F, 65504}), ElementType::float16)) ==
        Floats{0.0999755859375F, 65504});
}

TEST_CASE("transposing agrees with index arithmetic for every permutation") {
  const Shape shape{2, 70, 1, 3};
  const Tensor source = testing::Random(2).tensor(shape);
  Shape order = all_axes(4);
  do {
    const Tensor result = transposed(source, order);
    const Shape from = permuted(strides_of(shape), order), to = strides_of(result.shape());
    Floats expected;
    for (std::int64_t i = 0; i < element_count(shape); ++i) {
      std::int64_t offset = 0;
      for (std::size_t axis = 0; axis < 4; ++axis) offset += i / to[axis] % result.shape()[axis] * from[axis];
      expected.push_back(source.values<float>()[offset]);
    }
    CHECK(to_vector<float>(result) == expected);
  } while (std::ranges::next_permutation(order).found);
}

}  // namespace qfuse
