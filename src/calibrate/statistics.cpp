#include "calibrate/statistics.h"

#include <cstring>
#include <functional>
#include <mutex>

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

constexpr std::size_t kLanes = 4;
using Floats = float __attribute__((vector_size(4 * kLanes)));
using Integers = std::int32_t __attribute__((vector_size(4 * kLanes)));

/// Finds each value's bin, and returns how many are zero and how many not finite. `count` is a multiple of kLanes.
std::pair<int, int> find_bins(const float* values, std::size_t count, float bins_per_unit, std::int32_t* bins) {
  constexpr Integers kFirstSpares = Integers{0, 1, 2, 3} + Statistics::kBins;
  Integers zeros{}, finite{};  // a comparison that holds gives -1
  for (std::size_t i = 0; i < count; i += kLanes) {
    Floats value;
    std::memcpy(&value, values + i, sizeof(value));
    const Integers is_zero = value == 0, is_finite = value * 0 == 0;
    const Floats position = is_finite ? value * bins_per_unit : Floats{};
    const Integers truncated = __builtin_convertvector(position, Integers);
    const Integers bin = Statistics::kZeroEdge + truncated + (position < __builtin_convertvector(truncated, Floats));
    const Integers chosen = (is_finite & ~is_zero) ? bin : kFirstSpares + static_cast<int>(i % kSpareBins);
    std::memcpy(bins + i, &chosen, sizeof(chosen));
    zeros -= is_zero;
    finite -= is_finite;
  }
  return {zeros[0] + zeros[1] + zeros[2] + zeros[3],
          static_cast<int>(count) - (finite[0] + finite[1] + finite[2] + finite[3])};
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
  std::vector<std::uint64_t> counts(kBins + kSpareBins);
  std::ranges::copy(bins(), counts.begin());
  bins_ = std::move(counts);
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
  constexpr std::size_t kChunk = 512;
  const auto count_chunk = [&](const float* chunk, std::size_t size) {
    std::int32_t found[kChunk];
    const auto [zeros, non_finite] = find_bins(chunk, size, bins_per_unit, found);
    zeros_ += zeros;
    non_finite_ += non_finite;
    if (bins_.empty()) {
      std::copy_if(found, found + size, std::back_inserter(listed_), [](std::int32_t bin) { return bin < kBins; });
    } else {
      for (const std::int32_t bin : std::span(found, size)) ++bins_[bin];
    }
  };
  const std::size_t whole = values.size() / kLanes * kLanes;
  for (std::size_t start = 0; start < whole; start += kChunk)
    count_chunk(&values[start], std::min(kChunk, whole - start));
  float rest[kLanes] = {};
  std::ranges::copy(values.subspan(whole), rest);
  count_chunk(rest, kLanes);
  zeros_ -= whole + kLanes - values.size();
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
