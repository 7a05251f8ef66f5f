#pragma once

#include <algorithm>
#include <cstddef>
#include <vector>

namespace qfuse {

/// Union-find over the numbers from 0. A set goes by its least member.
class DisjointSets {
 public:
  std::size_t size() const { return parents_.size(); }

  /// Adds `count` sets of one, and returns the first.
  std::size_t add(std::size_t count) {
    const std::size_t first = size();
    while (size() < first + count) parents_.push_back(size());
    return first;
  }

  std::size_t find(std::size_t member) {
    while (parents_[member] != member) member = parents_[member] = parents_[parents_[member]];
    return member;
  }

  void join(std::size_t first, std::size_t second) {
    const std::size_t left = find(first), right = find(second);
    parents_[std::max(left, right)] = std::min(left, right);
  }

 private:
  std::vector<std::size_t> parents_;
};

}  // namespace qfuse
