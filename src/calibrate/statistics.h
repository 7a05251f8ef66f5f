#pragma once

#include <limits>
#include <optional>
#include <span>
#include <vector>

#include "core/quant_params.h"
#include "kernels/context.h"

namespace qfuse::calibrate {

/// The distribution of one tensor's values, in a bounded amount of memory.
///
/// The histogram spans [-2^e, 2^e) for the least e that holds every value. When e grows, neighbouring bins merge
/// exactly, so the result does not depend on the order in which samples are added or statistics merged.
class Statistics {
 public:
  static constexpr int kBins = 8192;
  static constexpr int kZeroEdge = kBins / 2;  // the bin that starts at 0

  Statistics() = default;

  /// From what the accessors gave. The bounds are finite, and there are kBins bins.
  Statistics(Range bounds, std::vector<std::uint64_t> bins, std::uint64_t zeros, std::uint64_t non_finite);

  void add(const kernels::Context& context, std::span<const float> values);
  void merge(const Statistics& other);

  /// Of the finite values; {0, 0} if there were none.
  Range bounds() const { return bounds_.min <= bounds_.max ? bounds_ : Range{}; }

  /// Counts of the finite values other than zero. Zero is always exact, so it must not sway a range's choice.
  std::vector<std::uint64_t> bins() const;
  std::uint64_t zeros() const { return zeros_; }
  std::uint64_t non_finite() const { return non_finite_; }

  /// Where a bin starts.
  double edge(int bin) const;
  double centre(int bin) const { return (edge(bin) + edge(bin + 1)) / 2; }

  bool operator==(const Statistics& other) const;

 private:
  void cover(Range bounds);
  void open_bins();
  void count(std::span<const float> values);

  Range bounds_{std::numeric_limits<float>::infinity(), -std::numeric_limits<float>::infinity()};
  int exponent_ = -100;  // as low as lets bins per unit be a finite float
  /// A large graph has many small tensors. So the first values are only listed, by their bins, and `bins_` is empty.
  std::vector<std::uint16_t> listed_;
  std::vector<std::uint64_t> bins_;
  std::uint64_t zeros_ = 0;
  std::uint64_t non_finite_ = 0;
};

}  // namespace qfuse::calibrate
