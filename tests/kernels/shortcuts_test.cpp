#include <cmath>

#include "kernels/elementwise.h"
#include "support/catch.h"
#include "support/isas.h"
#include "support/random.h"

namespace qfuse::kernels {

using namespace testing;

TEST_CASE("quantizing equals a true division beside every tie") {
  for (int seed = 0; seed < 40; ++seed) {
    Random random(seed);
    const float scale = seed == 0 ? 1e-40F : seed == 1 ? 1e36F : std::exp(random.real(-12, 4));
    const ByteParams params{scale, random.integer(0, 127), random.coin()};
    // One value to a group of vectors, so that no neighbour sends it down the slow path.
    std::vector<float> input(std::size_t{64} * 512 * 5);
    for (std::size_t i = 0; i < input.size() / 64; ++i) {
      const std::size_t tie = i / 5;
      float value = std::nextafter(std::nextafter((static_cast<float>(tie) - 255.5F) * scale, -INFINITY), -INFINITY);
      for (std::size_t step = 0; step < i % 5; ++step) value = std::nextafter(value, INFINITY);
      input[i * 64 + i % 64] = value;
    }
    std::ranges::copy(std::array{INFINITY, -INFINITY, NAN, 3e38F}, input.begin());
    const auto run = [&](const Isa& isa) {
      std::vector<std::byte> output(input.size());
      quantize(Context(isa), input.data(), std::ssize(input), {output.data(), params});
      output.resize(2 * input.size());
      isa.vectors->rows.quantize_quotients(input.data(), input.size(), scale * 127.3F, 1 / 127.3F, params.rounding(),
                                           &output[input.size()]);
      return output;
    };
    const std::vector<std::byte> expected = run(find_isa("scalar"));
    for (const Isa& isa : supported_isas()) {
      CAPTURE(seed, isa.name);
      REQUIRE((run(isa) == expected));
    }
  }
}

}  // namespace qfuse::kernels
