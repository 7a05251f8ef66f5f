#include <cmath>
#include <cstring>

#include "kernels/isa.h"
#include "support/catch.h"
#include "support/random.h"

namespace qfuse::kernels {
namespace {

constexpr int kChainWidth = 150;

/// Seeded links with their operands, for a matrix of up to 20 rows.
struct RandomChain {
  explicit RandomChain(testing::Random& random)
      : floats(random.normal(std::size_t{20} * kChainWidth, 3)), bytes(random.bytes(floats.size())) {
    for (int count = random.integer(1, 5); std::ssize(links) < count;) {
      const auto kind = static_cast<Link::Kind>(links.empty() ? 0 : random.integer(1, 13));
      const auto form = static_cast<Link::Form>(kind == Link::Kind::divide ? 0 : random.integer(0, 3));
      const bool has_bytes = form == Link::Form::uint8 || form == Link::Form::int8;
      is_exact = is_exact && kind < Link::Kind::sigmoid;
      links.push_back({kind, random.real(0.01F, 0.05F), static_cast<float>(random.integer(1, 5)), form,
                       has_bytes ? bytes.data() : std::as_bytes(std::span(floats)).data(),
                       random.pick({0, kChainWidth})});
    }
    rounds = random.coin();
    if (rounds) links.push_back({random.coin() ? Link::Kind::to_int8 : Link::Kind::to_uint8, random.real(1, 40), 7});
  }

  std::vector<float> floats;
  std::vector<std::byte> bytes;
  std::vector<Link> links;
  bool is_exact = true, rounds = false;
};

}  // namespace

TEST_CASE("a chain gives the reference's results on every instruction set, and writes only its block") {
  testing::Random random(11);
  int wrong = 0;
  for (int trial = 0; trial < 600; ++trial) {
    const RandomChain chain(random);
    ChainBlock block{chain.links.data(),
                     static_cast<int>(chain.links.size()),
                     random.integer(0, 2),
                     random.integer(0, 9),
                     random.integer(1, 18),
                     random.integer(1, 140),
                     nullptr,
                     kChainWidth};
    const auto run = [&](const Isa& isa) {
      std::vector<float> output(chain.floats.size(), 5);
      block.output = std::as_writable_bytes(std::span(output)).data();
      isa.vectors->run_chain(block);
      return output;
    };
    const std::vector<float> expected = run(find_isa("scalar"));
    for (const Isa& isa : supported_isas()) {
      const std::vector<float> found = run(isa);
      const auto near = [](float a, float b) { return std::abs(a - b) <= 1e-3F * (1 + std::abs(a)); };
      const auto within_a_step = [](std::byte a, std::byte b) {
        return std::abs(static_cast<std::int8_t>(static_cast<int>(a) - static_cast<int>(b))) <= 1;
      };
      const auto want = std::as_bytes(std::span(expected)), got = std::as_bytes(std::span(found));
      const bool agrees = chain.is_exact ? std::ranges::equal(want, got)
                          : chain.rounds ? std::ranges::equal(want, got, within_a_step)
                                         : std::ranges::equal(expected, found, near);
      wrong += agrees ? 0 : 1;
    }
  }
  CHECK(wrong == 0);
}

TEST_CASE("a chain's SiLU holds over all floats") {
  std::vector<float> input{-3e38F, -1000, -88.5F, -20, -1e-20F, 0, 1e-20F, 50, 3e38F, INFINITY, NAN};
  for (int step = -300; step < 300; ++step) input.push_back(static_cast<float>(step) / 19);
  const Link links[] = {{.kind = Link::Kind::load, .operand = std::as_bytes(std::span(input)).data()},
                        {Link::Kind::silu}};
  for (const Isa& isa : supported_isas()) {
    CAPTURE(isa.name);
    std::vector<float> found(input.size());
    isa.vectors->run_chain({links, 2, 0, 0, 1, std::ssize(input), std::as_writable_bytes(std::span(found)).data()});
    CHECK(std::ranges::equal(input, found, [](double x, double y) {
      const double exact = x / (1 + std::exp(-x));
      return std::isnan(x) ? std::isnan(y) : y == exact || std::abs(y - exact) <= 3e-6 * std::abs(exact) + 1e-35;
    }));
  }
}

}  // namespace qfuse::kernels
