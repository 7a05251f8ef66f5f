#include "kernels/elementwise.h"

#include "support/catch.h"
#include "support/windows.h"

namespace qfuse::kernels {
namespace {

using namespace testing;
using Bytes = std::vector<std::byte>;

ByteParams random_params(Random& random, bool is_signed) {
  return {random.real(0.01F, 0.1F), random.integer(0, 255) - (is_signed ? 128 : 0), is_signed};
}

float real_of(std::byte stored, ByteParams params) {
  return static_cast<float>(value_of(stored, params.is_signed) - params.zero_point) * params.scale;
}

std::byte byte_of(float value, ByteParams params) {
  return static_cast<std::byte>(
      quantize_value(value, params.scale, params.zero_point, {params.rounding().min, params.rounding().max}));
}

}  // namespace

TEST_CASE("quantize, dequantize and look-up follow the specification bit for bit") {
  const int count = GENERATE(0, 1, 7, 8, 9, 15, 16, 17, 100001);
  Random random(count);
  const bool is_signed = GENERATE(false, true);
  const ByteParams params = random_params(random, is_signed), other = random_params(random, !is_signed);
  std::vector<float> input{NAN, INFINITY, -INFINITY, 3e38F}, restored;
  while (std::ssize(input) < count)
    input.push_back(static_cast<float>(random.integer(-600, 600)) * 0.5F * params.scale);
  input.resize(count);
  const auto function = [](float x) { return std::sin(x); };
  Bytes expected, looked_up;
  for (const float value : input) {
    expected.push_back(byte_of(value, params));
    restored.push_back(real_of(expected.back(), params));
    looked_up.push_back(byte_of(function(restored.back()), other));
  }
  for (const Isa& isa : supported_isas()) {
    CAPTURE(count, isa.name);
    const Context context(isa, 3);
    Bytes bytes(count);
    std::vector<float> floats(count);
    quantize(context, input.data(), count, {bytes.data(), params});
    CHECK((bytes == expected));
    dequantize(context, {expected.data(), params}, count, floats.data());
    CHECK((floats == restored));
    look_up(context, expected.data(), count, make_table(params, other, function), bytes.data());
    CHECK((bytes == looked_up));
  }
}

TEST_CASE("add and mul agree on every instruction set, and with floats except on near-ties") {
  const bool multiplies = GENERATE(false, true), is_signed = GENERATE(false, true);
  constexpr int kCount = 20003;
  Random random(5);
  const Bytes a = random.bytes(kCount), b = random.bytes(kCount);
  const ByteParams pa = random_params(random, is_signed), pb = random_params(random, is_signed),
                   out = random_params(random, is_signed);
  const auto run = [&](const Isa& isa) {
    Bytes result(kCount);
    (multiplies ? mul : add)(Context(isa, 2), {a.data(), pa}, {b.data(), pb}, kCount, {result.data(), out});
    return result;
  };
  const Bytes scalar = run(find_isa("scalar"));
  for (const Isa& isa : supported_isas()) CHECK((run(isa) == scalar));
  int total_difference = 0;
  for (int i = 0; i < kCount; ++i) {
    const float x = real_of(a[i], pa), y = real_of(b[i], pb);
    total_difference +=
        std::abs(value_of(scalar[i], is_signed) - value_of(byte_of(multiplies ? x * y : x + y, out), is_signed));
  }
  CHECK(total_difference <= 3);
}

TEST_CASE("add sends exact ties to even before it adds an odd zero point") {
  const Bytes a{std::byte{1}, std::byte{3}, std::byte{5}}, zeros(3);
  for (const Isa& isa : supported_isas()) {
    Bytes sums(3);
    add(Context(isa), {a.data(), {.scale = 0.5F}}, {zeros.data(), {}}, 3, {sums.data(), {.zero_point = 11}});
    CHECK(sums == Bytes{std::byte{11}, std::byte{13}, std::byte{13}});
  }
}

TEST_CASE("bounds leave out what is not finite, and the lanes past the end") {
  const std::vector<float> values{3, NAN, INFINITY, 2, -INFINITY, 7, 4, 4, 4, 4, 4, 4, 4, 4, 4, 4, 4, 1.5F, 4};
  for (const Isa& isa : supported_isas()) {
    CHECK(finite_bounds(Context(isa), values.data(), std::ssize(values)) == Range{1.5F, 7});
    CHECK(finite_bounds(Context(isa), &values[1], 2) == Range{INFINITY, -INFINITY});
  }
}

TEST_CASE("float functions are close to the C library's, out to their flat ends") {
  const FloatFunction function =
      GENERATE(FloatFunction::exp, FloatFunction::sigmoid, FloatFunction::tanh, FloatFunction::erf);
  std::vector<float> input = Random(1).normal(1001, 4);
  input.insert(input.end(), {0, -200, 80, -INFINITY});
  std::vector<float> expected(input.size()), found(input.size());
  map_floats(Context(find_isa("scalar")), function, input.data(), std::ssize(input), expected.data());
  for (const Isa& isa : supported_isas()) {
    map_floats(Context(isa), function, input.data(), std::ssize(input), found.data());
    CHECK(std::ranges::equal(found, expected,
                             [](float a, float b) { return std::abs(a - b) <= 2e-6F * std::abs(b) + 1e-30F; }));
  }
}

TEST_CASE("an unknown instruction set is named in the error") {
  CHECK_FAILS(find_isa("mmx"), InputError, "\"mmx\"; expected one of auto, scalar");
}

}  // namespace qfuse::kernels
