#include "pipeline/guard/min_cut.h"

#include <algorithm>
#include <cmath>

#include "core/error.h"

namespace qfuse::pipeline {

std::size_t Network::add_node() {
  leaving_.emplace_back();
  return leaving_.size() - 1;
}

void Network::add_edge(std::size_t from, std::size_t to, double cost) {
  if (from == to || from == kSink || to == kSource || !(cost > 0)) return;
  leaving_[from].push_back(edges_.size());
  edges_.push_back({to, cost});
  leaving_[to].push_back(edges_.size());
  edges_.push_back({from, 0});
}

bool Network::find_levels() {
  levels_.assign(leaving_.size(), 0);
  levels_[kSource] = 1;
  std::vector<std::size_t> reached{kSource};
  for (std::size_t next = 0; next < reached.size(); ++next) {
    for (const std::size_t index : leaving_[reached[next]]) {
      const auto [to, room] = edges_[index];
      if (room == 0 || levels_[to] > 0) continue;
      levels_[to] = levels_[reached[next]] + 1;
      reached.push_back(to);
    }
  }
  return levels_[kSink] > 0;
}

/// Fills every shortest path. A path can be as long as the graph is deep, so there is no recursion.
void Network::push_flow() {
  std::vector<std::size_t> tried(leaving_.size()), path;
  while (true) {
    const std::size_t node = path.empty() ? kSource : edges_[path.back()].to;
    if (node == kSink) {
      double flow = INFINITY;
      for (const std::size_t index : path) flow = std::min(flow, edges_[index].room);
      ensure(std::isfinite(flow), "some cut is finite");
      for (const std::size_t index : path) {
        edges_[index].room -= flow;
        edges_[index ^ 1].room += flow;
      }
      path.erase(std::ranges::find_if(path, [&](std::size_t index) { return edges_[index].room == 0; }), path.end());
    } else if (tried[node] == leaving_[node].size()) {
      if (path.empty()) return;
      levels_[node] = 0;
      path.pop_back();
    } else if (const std::size_t index = leaving_[node][tried[node]];
               edges_[index].room > 0 && levels_[edges_[index].to] == levels_[node] + 1) {
      path.push_back(index);
    } else {
      ++tried[node];
    }
  }
}

std::vector<bool> Network::source_side() && {
  while (find_levels()) push_flow();
  return {levels_.begin(), levels_.end()};
}

}  // namespace qfuse::pipeline
