#include "pipeline/guard/min_cut.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "support/catch.h"
#include "support/random.h"

namespace qfuse::pipeline {

TEST_CASE("no way to part a network is cheaper than the cut") {
  struct Edge {
    std::size_t from, to;
    double cost;
  };
  constexpr std::size_t kNodes = 10;
  testing::Random random(5);
  const auto below = [&](int count) { return static_cast<std::size_t>(random.integer(0, count - 1)); };
  for (int turn = 0; turn < 200; ++turn) {
    Network network;
    for (std::size_t node = 2; node < kNodes; ++node) network.add_node();
    std::vector<Edge> edges(below(40));
    for (Edge& edge : edges) {
      edge = {below(kNodes), below(kNodes), static_cast<double>(below(9))};
      if (edge.from != Network::kSource && below(8) == 0) edge.cost = INFINITY;
      network.add_edge(edge.from, edge.to, edge.cost);
    }
    const auto cost_of = [&](const auto& is_with_source) {
      double sum = 0;
      for (const auto [from, to, cost] : edges) sum += is_with_source(from) && !is_with_source(to) ? cost : 0;
      return sum;
    };
    double least = INFINITY;
    for (unsigned sides = 1; sides < 1U << kNodes; sides += 4)
      least = std::min(least, cost_of([&](std::size_t node) { return (sides >> node & 1) != 0; }));

    const std::vector<bool> found = std::move(network).source_side();
    CHECK((found[Network::kSource] && !found[Network::kSink]));
    CHECK(cost_of([&](std::size_t node) { return found[node]; }) == least);
  }
}

TEST_CASE("a cut takes no stack for a deep network") {
  Network network;
  std::size_t last = Network::kSource;
  for (int step = 0; step < 200'000; ++step) {
    const std::size_t next = network.add_node();
    network.add_edge(std::exchange(last, next), next, step == 777 ? 1 : 2);
  }
  network.add_edge(last, Network::kSink, 2);
  const std::vector<bool> sides = std::move(network).source_side();
  CHECK(std::count(sides.begin(), sides.end(), true) == 778);
}

}  // namespace qfuse::pipeline
