#include "calibrate/ranges.h"

#include <numeric>

#include "formats/weight_format.h"

namespace qfuse::calibrate {
namespace {

constexpr int kZeroEdge = Statistics::kZeroEdge;

/// The bins from `begin` up to `end`. A window always reaches zero, as every quantizer's range does.
struct Window {
  int begin;
  int end;
};

Window occupied(const Statistics& statistics) {
  const auto bins = statistics.bins();
  Window window{0, Statistics::kBins};
  while (window.begin < kZeroEdge && bins[window.begin] == 0) ++window.begin;
  while (window.end > kZeroEdge && bins[window.end - 1] == 0) --window.end;
  return window;
}

Range range_of(const Statistics& statistics, Window window) {
  const Range bounds = statistics.bounds();
  return {static_cast<float>(std::max<double>(statistics.edge(window.begin), std::min(bounds.min, 0.0F))),
          static_cast<float>(std::min<double>(statistics.edge(window.end), std::max(bounds.max, 0.0F)))};
}

/// The window of at most `reach` bins on either side of zero.
Window within(Window whole, int reach) {
  return {std::max(whole.begin, kZeroEdge - reach), std::min(whole.end, kZeroEdge + reach)};
}

int reach_of(Window window) { return std::max(kZeroEdge - window.begin, window.end - kZeroEdge); }

/// The width of a quantization step, in bins.
double step_of(Window window, Scheme scheme) {
  const IntegerRange limits = limits_of(scheme.type);
  const int steps = limits.max - limits.min;
  return scheme.symmetric ? reach_of(window) / std::floor(steps / 2.0)
                          : (window.end - window.begin) / static_cast<double>(steps);
}

/// Entry i: the squared error, in bins, of moving every value of the bins before i up to where bin i starts.
template <class Bins>
std::vector<double> clipping_errors(Bins first, const Bins& last) {
  std::vector<double> errors{0};
  double count = 0, distances = 0;
  for (; first != last; ++first) {
    // What was clipped moves one bin further, and this bin's values are spread evenly within it.
    const auto added = static_cast<double>(*first);
    errors.push_back(errors.back() + 2 * distances + count + added / 3);
    distances += count + added / 2;
    count += added;
  }
  return errors;
}

/// The best window that lies within `whole` and holds `kept`.
Window least_error_window(std::span<const double> bins, Window whole, Window kept, Scheme scheme,
                          double clipping_weight) {
  const std::vector<double> below = clipping_errors(bins.begin(), bins.end()),
                            above = clipping_errors(bins.rbegin(), bins.rend());
  const double count = std::reduce(bins.begin(), bins.end());
  Window best = whole;
  double least = std::numeric_limits<double>::infinity();
  const auto consider = [&](Window window) {
    const double step = step_of(window, scheme);
    const double error =
        count * step * step / 12 + clipping_weight * (below[window.begin] + above[Statistics::kBins - window.end]);
    if (window.begin == window.end || window.begin > kept.begin || window.end < kept.end || error >= least) return;
    least = error;
    best = window;
  };
  for (int reach = reach_of(whole); reach > 0; --reach) consider(within(whole, reach));
  // The two ends hardly affect each other, so a few rounds of moving one at a time find the minimum.
  for (int round = 0; round < 3 && !scheme.symmetric; ++round) {
    for (int begin = whole.begin; begin <= kZeroEdge; ++begin) consider({begin, best.end});
    for (int end = whole.end; end >= kZeroEdge; --end) consider({best.begin, end});
  }
  return best;
}

/// As the pixels of an 8-bit picture have: many values, in at most 256 places that lie apart.
bool has_few_levels(const Statistics& statistics) {
  const auto bins = statistics.bins();
  const auto levels =
      static_cast<std::uint64_t>(std::ranges::count_if(bins, [](std::uint64_t count) { return count > 0; }));
  const auto neighbours =
      std::ranges::adjacent_find(bins, [](std::uint64_t a, std::uint64_t b) { return a > 0 && b > 0; });
  return levels <= 256 && neighbours == bins.end() && std::reduce(bins.begin(), bins.end()) > 16 * levels;
}

double divergence(std::span<const std::uint64_t> bins, Window window, double step) {
  std::vector<double> clipped(bins.begin() + window.begin, bins.begin() + window.end);
  const double inside = std::reduce(clipped.begin(), clipped.end());
  const std::vector<double> kept = clipped;
  clipped.front() += std::reduce(bins.begin(), bins.begin() + window.begin, 0.0);
  clipped.back() += std::reduce(bins.begin() + window.end, bins.end(), 0.0);
  const double total = std::reduce(clipped.begin(), clipped.end());

  // The quantized distribution spreads each level's mass over its bins that are not empty. It lacks the clipped
  // mass, which is how clipping comes to cost something.
  constexpr double kLeastMass = 1e-4;
  double sum = 0;
  for (std::size_t level = 1, begin = 0; begin < kept.size(); ++level) {
    const std::size_t end =
        std::clamp<std::size_t>(std::lround(static_cast<double>(level) * step), begin + 1, kept.size());
    double mass = 0, used = 0;
    for (std::size_t bin = begin; bin < end; ++bin) {
      mass += kept[bin];
      used += clipped[bin] > 0 ? 1 : 0;
    }
    for (; begin < end; ++begin) {
      const double p = clipped[begin] / total;
      if (p > 0) sum += p * std::log(p / (std::max(mass, kLeastMass) / used / std::max(inside, 1.0)));
    }
  }
  return sum;
}

}  // namespace

Range percentile_range(const Statistics& statistics, double percentile) {
  const auto bins = statistics.bins();
  const double spare =
      (1 - percentile / 100) * static_cast<double>(std::reduce(bins.begin(), bins.end(), statistics.zeros()));
  const Window whole = occupied(statistics);
  Window window = whole;
  for (std::uint64_t cut = 0; window.begin < kZeroEdge && static_cast<double>(cut += bins[window.begin]) <= spare;)
    ++window.begin;
  for (std::uint64_t cut = 0; window.end > kZeroEdge && static_cast<double>(cut += bins[window.end - 1]) <= spare;)
    --window.end;
  // In a tensor of nearly all zeros, the rare values are all that there is to keep.
  return range_of(statistics, window.begin == window.end ? whole : window);
}

Range least_error_range(const Statistics& statistics, Scheme scheme) {
  const std::vector<std::uint64_t> counts = statistics.bins();
  const std::vector<double> bins(counts.begin(), counts.end());
  return range_of(statistics, least_error_window(bins, occupied(statistics), {kZeroEdge, kZeroEdge}, scheme, 1));
}

Range least_damage_range(const Statistics& statistics, Scheme scheme, const Stakes& stakes) {
  const Range bounds = statistics.bounds();
  const Range relevant{std::max(bounds.min, std::min(stakes.relevant.min, 0.0F)),
                       std::min(bounds.max, std::max(stakes.relevant.max, 0.0F))};
  if (has_few_levels(statistics) && relevant == bounds) return bounds;
  const double width = statistics.edge(kZeroEdge + 1);
  Window whole = occupied(statistics);
  whole.begin = std::clamp(kZeroEdge + static_cast<int>(std::floor(relevant.min / width)), whole.begin, kZeroEdge);
  whole.end = std::clamp(kZeroEdge + static_cast<int>(std::ceil(relevant.max / width)), kZeroEdge, whole.end);
  std::vector<double> bins = stakes.bins;
  std::fill(bins.begin(), bins.begin() + whole.begin, 0);
  std::fill(bins.begin() + whole.end, bins.end(), 0);
  const Window kept{stakes.keep_bottom ? whole.begin : kZeroEdge, stakes.keep_top ? whole.end : kZeroEdge};
  // Rounding errors average out in the next layer. Clipping errors all point one way, and come in patches.
  constexpr double kClippingWeight = 4;
  const Range range = range_of(statistics, least_error_window(bins, whole, kept, scheme, kClippingWeight));
  return {std::max(range.min, relevant.min), std::min(range.max, relevant.max)};
}

double damage_of(const Statistics& statistics, const QuantParams& params, const Stakes& stakes) {
  const double step = params.scale(), width = statistics.edge(kZeroEdge + 1);
  const bool few_levels = has_few_levels(statistics);
  // The steps of floats grow with the value.
  const double relative = is_floating(params.type) ? formats::number_format(params.type).relative_noise : 0;
  double damage = 0;
  for (int bin = 0; bin < Statistics::kBins; ++bin) {
    const auto value = static_cast<float>(statistics.centre(bin));
    if (stakes.bins[bin] == 0 || value < stakes.relevant.min || value > stakes.relevant.max) continue;
    if (relative > 0) {
      const double excess = std::max(std::abs(value) - step * limits_of(params.type).max, 0.0);
      damage += stakes.bins[bin] * (relative * value * value + excess * excess);
      continue;
    }
    const double miss = std::abs(value - (params.quantize(value) - params.zero_point()) * step);
    const double error = few_levels ? std::max(miss - width / 2, 0.0) : miss;
    // A bin that is about as wide as a step cannot tell where its values lie.
    damage += stakes.bins[bin] * (step < 4 * width && miss <= step ? step * step / 12 : error * error);
  }
  return damage;
}

Range entropy_range(const Statistics& statistics, Scheme scheme) {
  constexpr int kCandidates = 128;
  const auto bins = statistics.bins();
  const Window whole = occupied(statistics);
  Window best = whole;
  double least = std::numeric_limits<double>::infinity();
  for (int candidate = kCandidates; candidate > 0; --candidate) {
    const Window window = within(whole, reach_of(whole) * candidate / kCandidates);
    // With less than a bin per level, the histogram cannot show what rounding loses.
    if (step_of(window, scheme) < 1) break;
    const double found = divergence(bins, window, step_of(window, scheme));
    if (found >= least) continue;
    least = found;
    best = window;
  }
  return range_of(statistics, best);
}

}  // namespace qfuse::calibrate
