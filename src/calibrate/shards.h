// Sums of floats over a tensor, shared among threads. The size alone sets the shards, so threads change no result.
#pragma once

#include <algorithm>
#include <bit>
#include <vector>

#include "kernels/context.h"

namespace qfuse::calibrate {

/// Cuts `rows` of `length` elements into shards, and returns `sum(first row, end row)` of each.
template <class Sum>
auto sum_in_shards(const kernels::Context& context, std::int64_t rows, std::int64_t length, Sum sum) {
  constexpr std::int64_t kElementsPerShard = 1 << 14, kMostShards = 16, kLeastRows = 16;
  const std::int64_t wanted = std::min(rows * length / kElementsPerShard, rows / kLeastRows);
  const auto count =
      static_cast<std::int64_t>(std::bit_floor<std::uint64_t>(std::clamp<std::int64_t>(wanted, 1, kMostShards)));
  std::vector<decltype(sum(rows, rows))> sums(count);
  context.parallel_for(count, rows * length / count, [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t shard = begin; shard < end; ++shard)
      sums[shard] = sum(rows * shard / count, rows * (shard + 1) / count);
  });
  return sums;
}

}  // namespace qfuse::calibrate
