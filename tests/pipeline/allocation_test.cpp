#include "pipeline/sized/allocation.h"

#include <cmath>

#include "support/catch.h"
#include "support/random.h"

namespace qfuse::pipeline {

TEST_CASE("an allocation fits, and comes near the best of all") {
  constexpr int kWeights = 5, kOffers = 5, kTurns = 100;
  testing::Random random(3);
  double excess = 0;
  for (int turn = 0; turn < kTurns; ++turn) {
    std::vector<Offers> weights(kWeights);
    for (Offers& offers : weights) {
      const double size = &offers == &weights[2] ? 20 : random.real(1, 3), damage = std::exp(random.real(0, 4));
      for (int bits = kOffers; bits > 0; --bits) offers.push_back({size * bits, damage * std::pow(4, -bits)});
    }
    const double bytes = least_bytes(weights) * random.real(1, 4);
    const auto total = [&](const auto& index_of) {
      Offer sum{};
      for (int i = 0; i < kWeights; ++i) {
        const Offer& offer = weights[i][index_of(i)];
        sum = {sum.bytes + offer.bytes, sum.damage + offer.damage};
      }
      return sum;
    };
    double best = INFINITY;
    for (int digits = 0; digits < std::pow(kOffers, kWeights); ++digits) {
      const Offer sum = total([&](int i) { return digits / static_cast<int>(std::pow(kOffers, i)) % kOffers; });
      if (sum.bytes <= bytes) best = std::min(best, sum.damage);
    }
    const std::vector<std::size_t> chosen = allocate(weights, bytes);
    const Offer found = total([&](int i) { return chosen[i]; });
    REQUIRE(found.bytes <= bytes);
    excess += found.damage / best - 1;
    REQUIRE(allocate(weights, 0) == std::vector<std::size_t>(kWeights, kOffers - 1));
  }
  CHECK(excess / kTurns < 0.02);
}

}  // namespace qfuse::pipeline
