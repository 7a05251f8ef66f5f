#include "calibrate/statistics.h"

#include <bit>
#include <functional>
#include <mutex>

#include "kernels/elementwise.h"

namespace qfuse::calibrate {
namespace {

/// Where a bin lies once the histogram's span has doubled that many times.
int coarser_bin(int bin, int doublings) {
  return Statistics::kZeroEdge + ((bin - Statistics::kZeroEdge) >> std::min(doublings, 31));
}

}  // namespace

Statistics::Statistics(Range bounds, std::vector<std::uint64_t> bins, std::uint64_t zeros, std::uint64_t non_finite)
    : zeros_(zeros), non_finite_(non_finite) {
  if (zeros > 0 || std::ranges::any_of(bins, [](std::uint64_t count) { return count > 0; })) cover(bounds);
  bins_ = std::move(bins);
}

double Statistics::edge(int bin) const {
  return std::ldexp(static_cast<double>(bin - kZeroEdge) / kZeroEdge, exponent_);
}

void Statistics::cover(Range bounds) {
  bounds_ = {std::min(bounds_.min, bounds.min), std::max(bounds_.max, bounds.max)};
  const float largest = std::max(-bounds_.min, bounds_.max);
  const int needed = largest > 0 ? std::ilogb(largest) + 1 : exponent_;
  if (needed <= exponent_) return;
  const std::vector<std::uint64_t> finer = std::exchange(bins_, std::vector<std::uint64_t>(kBins));
  for (int bin = 0; bin < kBins; ++bin) bins_[coarser_bin(bin, needed - exponent_)] += finer[bin];
  exponent_ = needed;
}

void Statistics::add(const kernels::Context& context, std::span<const float> values) {
  cover(kernels::finite_bounds(context, values.data(), std::ssize(values)));
  // Counts add up in any order, so the threads need only take turns.
  constexpr std::int64_t kValuesPerShare = std::int64_t{4} * kBins;
  if (context.threads() == 1 || std::ssize(values) < 2 * kValuesPerShare) return count(values);
  const std::int64_t shares = std::min<std::int64_t>(context.threads(), std::ssize(values) / kValuesPerShare);
  std::mutex turn;
  context.parallel_for(shares, kValuesPerShare, [&](std::int64_t begin, std::int64_t end) {
    const std::size_t first = values.size() * begin / shares, last = values.size() * end / shares;
    Statistics own;
    own.exponent_ = exponent_;
    own.count(values.subspan(first, last - first));
    const std::scoped_lock lock(turn);
    std::ranges::transform(bins_, own.bins_, bins_.begin(), std::plus());
    zeros_ += own.zeros_;
    non_finite_ += own.non_finite_;
  });
}

void Statistics::count(std::span<const float> values) {
  const float bins_per_unit = std::ldexp(static_cast<float>(kZeroEdge), -exponent_);
  std::uint64_t* const from_zero = &bins_[kZeroEdge];
  // After a Relu half the values are zeros, in no order. They are filtered out without a branch, since a
  // mispredicted one costs several times what counting a value does.
  constexpr std::size_t kChunk = 1024;
  float kept[kChunk];
  for (std::size_t start = 0; start < values.size(); start += kChunk) {
    const std::span<const float> chunk = values.subspan(start, std::min(kChunk, values.size() - start));
    std::size_t size = 0;
    for (const float value : chunk) {
      kept[size] = value;
      size += std::bit_cast<std::uint32_t>(value) << 1 != 0 ? 1 : 0;
    }
    zeros_ += chunk.size() - size;
    for (const float value : std::span(kept, size)) {
      const float position = value * bins_per_unit;
      if (!std::isfinite(position)) {
        ++non_finite_;
        continue;
      }
      const auto truncated = static_cast<int>(position);
      ++from_zero[truncated - static_cast<int>(position < static_cast<float>(truncated))];
    }
  }
}

void Statistics::merge(const Statistics& other) {
  cover(other.bounds_);
  for (int bin = 0; bin < kBins; ++bin) bins_[coarser_bin(bin, exponent_ - other.exponent_)] += other.bins_[bin];
  zeros_ += other.zeros_;
  non_finite_ += other.non_finite_;
}

}  // namespace qfuse::calibrate
