// The choice of an instruction set, and the corners where instructions of the same name differ between CPUs.
#include "kernels/isa.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <functional>
#include <iterator>
#include <limits>
#include <string>

#include "support/catch.h"
#include "support/isas.h"
#include "support/random.h"

namespace qfuse::kernels {

using testing::Random;

// Hidden, because only the caller of an emulator knows what the CPU has.
TEST_CASE("the CPU's instruction sets are found, and the last is chosen", "[.][emulator]") {
  const char* expected = std::getenv("QFUSE_EXPECTED_ISAS");
  REQUIRE(expected != nullptr);
  std::string found;
  for (const Isa& isa : supported_isas()) {
    found.append(found.empty() ? "" : " ").append(isa.name);
    CHECK(std::ranges::count(supported_isas(), isa.tiles->dense.multiply,
                             [](const Isa& other) { return other.tiles->dense.multiply; }) == 1);
  }
  CHECK(found == expected);
  CHECK(find_isa("auto").name == found.substr(found.rfind(' ') + 1));
}

TEST_CASE("an instruction set of another architecture is known, but refused") {
#ifdef __aarch64__
  CHECK_FAILS(find_isa("avx2"), UnsupportedError, "lacks the instruction set avx2; it has scalar");
#else
  CHECK_FAILS(find_isa("neon-i8mm"), UnsupportedError, "lacks the instruction set neon-i8mm; it has scalar");
#endif
}

TEST_CASE("a dense tile's sums wrap around") {
  constexpr std::int32_t kMax = std::numeric_limits<std::int32_t>::max();
  const std::vector input(kStepBytes, std::byte{255}), weights(std::size_t{kStepBytes} * kSumsStride, std::byte{1});
  const std::vector initial(kSumsStride, kMax);
  const std::byte* const row = input.data();
  const Span span{0, 1};
  for (const Isa& isa : native_and_emulated_isas()) {
    CAPTURE(isa.name);
    const TileKernel& tile = isa.tiles->dense;
    std::vector<std::int32_t> sums(kSumsStride);
    tile.multiply({.rows = &row,
                   .row_count = 1,
                   .spans = &span,
                   .span_count = 1,
                   .weights = weights.data(),
                   .vectors = tile.max_vectors,
                   .initial = reinterpret_cast<const std::byte*>(initial.data()),
                   .sums = reinterpret_cast<std::byte*>(sums.data())});
    CHECK(std::ranges::count(sums, 4 * 255 - 2 - kMax) == std::ptrdiff_t{tile.lanes} * tile.max_vectors);
  }
}

TEST_CASE("float division gives the nearest float on every instruction set") {
  Random random(6);
  std::vector<float> a = random.normal(1000), b = random.normal(1000), expected;
  a.insert(a.end(), {1, 3e38F, 1e-40F});
  b.insert(b.end(), {0, 3e38F, 1e-40F});
  std::ranges::transform(a, b, std::back_inserter(expected), std::divides());
  for (const Isa& isa : supported_isas()) {
    CAPTURE(isa.name);
    std::vector<float> found(a.size());
    const Link links[] = {{.kind = Link::Kind::load, .operand = std::as_bytes(std::span(a)).data()},
                          {.kind = Link::Kind::divide, .operand = std::as_bytes(std::span(b)).data()}};
    isa.vectors->run_chain({links, 2, 0, 0, 1, std::ssize(a), std::as_writable_bytes(std::span(found)).data()});
    CHECK((found == expected));
  }
}

TEST_CASE("max pooling passes over NaN on every instruction set") {
  std::vector<float> input{NAN, 1, 2, 3, NAN, -4};  // two taps of three channels
  input.resize(input.size() + kOverreadBytes / sizeof(float));
  const auto* const row = reinterpret_cast<const std::byte*>(input.data());
  const std::ptrdiff_t taps[] = {0, 3 * sizeof(float)};
  for (const Isa& isa : supported_isas()) {
    CAPTURE(isa.name);
    std::vector<float> output(3);
    isa.vectors->max_pool_floats({&row, 1, taps, 2, 3, reinterpret_cast<std::byte*>(output.data())});
    CHECK(output == std::vector<float>{3, 1, 2});
  }
}

}  // namespace qfuse::kernels
