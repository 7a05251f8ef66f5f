// The cheapest way to part a network's nodes between its source and its sink, by Dinic's algorithm.
#pragma once

#include <cstddef>
#include <vector>

namespace qfuse::pipeline {

class Network {
 public:
  static constexpr std::size_t kSource = 0, kSink = 1;

  std::size_t add_node();
  /// `cost` is paid if `from` goes with the source and `to` with the sink. An infinite one forbids that, and some way
  /// to part them must be left.
  void add_edge(std::size_t from, std::size_t to, double cost);

  /// For each node, whether it goes with the source. In a tie it does not.
  std::vector<bool> source_side() &&;

 private:
  struct Edge {
    std::size_t to;
    double room;
  };

  bool find_levels();
  void push_flow();

  std::vector<Edge> edges_;  // each beside its reverse
  std::vector<std::vector<std::size_t>> leaving_{2};
  std::vector<std::size_t> levels_;  // 0 for a node that the source does not reach
};

}  // namespace qfuse::pipeline
