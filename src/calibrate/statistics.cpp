#include "calibrate/statistics.h"

#include <bit>
#include <functional>
#include <mutex>

#include "kernels/clones.h"
#include "kernels/elementwise.h"

namespace qfuse::calibrate {
namespace {

/// Where a bin lies once the histogram's span has doubled that many times.
int coarser_bin(int bin, int doublings) {
  return Statistics::kZeroEdge + ((bin - Statistics::kZeroEdge) >> std::min(doublings, 31));
}

/// Zeros and what is not finite fall into spare bins after the last, which saves a branch that could not be predicted.
/// They take turns, so that no count waits for the one before.
constexpr int kSpareBins = 32;

/// Finds each value's bin, and returns how many are zero and how many not finite.
QFUSE_FOR_EACH_WIDTH std::array<int, 2> find_bins(const float* values, int count, float bins_per_unit,
                                                  std::int32_t* bins) {
  constexpr std::int32_t kMagnitude = 0x7fffffff, kInfinity = 0x7f800000;
  int zeros = 0, non_finite = 0;
  for (int i = 0; i < count; ++i) {
    // On the bits, since a comparison of floats could trap, and so would stay a branch.
    const auto bits = std::bit_cast<std::int32_t>(values[i]);
    const int is_zero = (bits & kMagnitude) == 0 ? 1 : 0, is_beyond = (bits & kMagnitude) >= kInfinity ? 1 : 0;
    const float position = std::bit_cast<float>(bits & (is_beyond - 1)) * bins_per_unit;
    const auto truncated = static_cast<std::int32_t>(position);
    const int bin = Statistics::kZeroEdge + truncated - (position < static_cast<float>(truncated) ? 1 : 0);
    const int is_spare = -(is_zero | is_beyond);
    bins[i] = (bin & ~is_spare) | ((Statistics::kBins + (i & (kSpareBins - 1))) & is_spare);
    zeros += is_zero;
    non_finite += is_beyond;
  }
  return {zeros, non_finite};
}

}  // namespace

Statistics::Statistics(Range bounds, std::vector<std::uint64_t> bins, std::uint64_t zeros, std::uint64_t non_finite)
    : zeros_(zeros), non_finite_(non_finite) {
  if (zeros > 0 || std::ranges::any_of(bins, [](std::uint64_t count) { return count > 0; })) cover(bounds);
  bins_ = std::move(bins);
  open_bins();
}

std::vector<std::uint64_t> Statistics::bins() const {
  std::vector<std::uint64_t> counts = bins_;
  counts.resize(kBins);
  for (const std::uint16_t bin : listed_) ++counts[bin];
  return counts;
}

bool Statistics::operator==(const Statistics& other) const {
  return bounds_ == other.bounds_ && zeros_ == other.zeros_ && non_finite_ == other.non_finite_ &&
         bins() == other.bins();
}

void Statistics::open_bins() {
  if (bins_.size() == kBins + kSpareBins) return;
  bins_.resize(kBins + kSpareBins);
  for (const std::uint16_t bin : listed_) ++bins_[bin];
  listed_ = std::vector<std::uint16_t>();
}

double Statistics::edge(int bin) const {
  return std::ldexp(static_cast<double>(bin - kZeroEdge) / kZeroEdge, exponent_);
}

void Statistics::cover(Range bounds) {
  bounds_ = {std::min(bounds_.min, bounds.min), std::max(bounds_.max, bounds.max)};
  const float largest = std::max(-bounds_.min, bounds_.max);
  const int needed = largest > 0 ? std::ilogb(largest) + 1 : exponent_;
  if (needed <= exponent_) return;
  for (std::uint16_t& bin : listed_) bin = static_cast<std::uint16_t>(coarser_bin(bin, needed - exponent_));
  const std::vector<std::uint64_t> finer = std::exchange(bins_, std::vector<std::uint64_t>(bins_.size()));
  for (int bin = 0; bin < kBins && !finer.empty(); ++bin) bins_[coarser_bin(bin, needed - exponent_)] += finer[bin];
  exponent_ = needed;
}

void Statistics::add(const kernels::Context& context, std::span<const float> values) {
  cover(kernels::finite_bounds(context, values.data(), std::ssize(values)));
  if (listed_.size() + values.size() > kBins) open_bins();
  // Counts add up in any order, so the threads need only take turns.
  constexpr std::int64_t kValuesPerShare = std::int64_t{4} * kBins;
  if (context.threads() == 1 || std::ssize(values) < 2 * kValuesPerShare) return count(values);
  const std::int64_t shares = std::min<std::int64_t>(context.threads(), std::ssize(values) / kValuesPerShare);
  std::mutex turn;
  context.parallel_for(shares, kValuesPerShare, [&](std::int64_t begin, std::int64_t end) {
    const std::size_t first = values.size() * begin / shares, last = values.size() * end / shares;
    Statistics own;
    own.exponent_ = exponent_;
    own.open_bins();
    own.count(values.subspan(first, last - first));
    const std::scoped_lock lock(turn);
    std::ranges::transform(bins_, own.bins_, bins_.begin(), std::plus());
    zeros_ += own.zeros_;
    non_finite_ += own.non_finite_;
  });
}

void Statistics::count(std::span<const float> values) {
  const float bins_per_unit = std::ldexp(static_cast<float>(kZeroEdge), -exponent_);
  constexpr std::size_t kBinnedAtOnce = 512;
  for (std::size_t start = 0; start < values.size(); start += kBinnedAtOnce) {
    const std::size_t size = std::min(kBinnedAtOnce, values.size() - start);
    std::int32_t found[kBinnedAtOnce];
    const auto [zeros, non_finite] = find_bins(&values[start], static_cast<int>(size), bins_per_unit, found);
    zeros_ += zeros;
    non_finite_ += non_finite;
    if (bins_.empty()) {
      std::copy_if(found, found + size, std::back_inserter(listed_), [](std::int32_t bin) { return bin < kBins; });
      continue;
    }
    std::uint64_t* const bins = bins_.data();
#pragma GCC unroll 8
    for (std::size_t i = 0; i < size; ++i) ++bins[found[i]];
  }
}

void Statistics::merge(const Statistics& other) {
  cover(other.bounds_);
  open_bins();
  const std::vector<std::uint64_t> counts = other.bins();
  for (int bin = 0; bin < kBins; ++bin) bins_[coarser_bin(bin, exponent_ - other.exponent_)] += counts[bin];
  zeros_ += other.zeros_;
  non_finite_ += other.non_finite_;
}

}  // namespace qfuse::calibrate
