#include "calibrate/sensitivity.h"

#include <bit>
#include <numeric>

#include "calibrate/shards.h"
#include "core/shape.h"
#include "kernels/clones.h"

namespace qfuse::calibrate {
namespace {

constexpr std::int64_t kChunk = 512, kLanes = 16;

/// Zero for what is not finite.
float square(float value) {
  constexpr std::int32_t kInfinity = 0x7f800000;
  const auto bits = std::bit_cast<std::uint32_t>(value * value);
  return std::bit_cast<float>(bits < kInfinity ? bits : 0);
}

double noise_of_range(double width) { return width * width / (255.0 * 255 * 12); }

/// The weight of an element that is zero counts as nothing.
QFUSE_FOR_EACH_WIDTH void find_squares(const float* values, const float* gradient, std::int64_t count,
                                       float* __restrict weights, float* __restrict squares) {
  for (std::int64_t i = 0; i < count; ++i) {
    const std::uint32_t kept = std::bit_cast<std::uint32_t>(values[i]) << 1 != 0 ? ~0U : 0;
    weights[i] = std::bit_cast<float>(std::bit_cast<std::uint32_t>(square(gradient[i])) & kept);
    squares[i] = square(values[i]);
  }
}

QFUSE_FOR_EACH_WIDTH double sum_of(const float* values, std::int64_t count) {
  double lanes[kLanes] = {};
  std::int64_t done = 0;
  for (; done + kLanes <= count; done += kLanes) {
    for (std::int64_t i = 0; i < kLanes; ++i) lanes[i] += values[done + i];
  }
  return std::accumulate(values + done, values + count, std::reduce(lanes, lanes + kLanes));
}

}  // namespace

/// Of some lines of one sample. A line has all channels if those are last, and otherwise a part of one.
struct Sensitivity::Sums {
  void add_chunk(const float* values, const float* gradient, std::int64_t size, std::int64_t channel, bool is_row) {
    float weights[kChunk], powers[kChunk];
    find_squares(values, gradient, size, weights, powers);
    squares += sum_of(powers, size);
    if (is_row) {
      std::transform(weights, weights + size, &channels[channel], &channels[channel], std::plus());
      std::transform(values, values + size, &totals[channel], &totals[channel], std::plus());
    } else {
      channels[channel] += sum_of(weights, size);
      totals[channel] += sum_of(values, size);
    }
    // Zeros come in no order, so they are filtered out without a branch.
    std::uint32_t kept[kChunk];
    std::size_t count = 0;
    for (std::int64_t i = 0; i < size; ++i) {
      kept[count] = static_cast<std::uint32_t>(i);
      count += std::bit_cast<std::uint32_t>(values[i]) << 1 != 0 ? 1 : 0;
    }
    for (const std::uint32_t i : std::span(kept, count)) {
      Bin& bin = bins[std::bit_cast<std::uint32_t>(values[i]) >> kShift];
      bin = {bin.weight + weights[i], bin.count + 1};
    }
  }

  void add_row(const kernels::Context& context, const float* values, const float* gradient, std::int64_t length) {
    Range row;
    context.vectors().widen_bounds(values, length, &row.min, &row.max);
    if (!std::isfinite(row.max - row.min)) return;
    double weight = 0;
    for (std::int64_t first = 0; first < length; first += kChunk) {
      float unused[kChunk], weights[kChunk];
      const std::int64_t size = std::min(kChunk, length - first);
      find_squares(gradient + first, gradient + first, size, unused, weights);
      weight += sum_of(weights, size);
    }
    whole = {std::min(whole.min, row.min), std::max(whole.max, row.max)};
    of_rows += weight;
    per_token += weight * noise_of_range(2 * std::max(-row.min, row.max));
  }

  std::vector<double> channels, totals;
  std::vector<Bin> bins;
  double squares = 0, of_rows = 0, per_token = 0;
  Range whole;
};

void Sensitivity::add(const kernels::Context& context, const Tensor& values, const Tensor& gradient) {
  const float *x = values.values<float>().data(), *g = gradient.values<float>().data();
  const auto size = static_cast<std::int64_t>(values.size());
  const bool has_channels = trailing_axes_ && *trailing_axes_ < values.rank();
  const std::size_t axis = has_channels ? values.rank() - 1 - *trailing_axes_ : 0;
  const std::int64_t count = has_channels ? values.shape()[axis] : 1;
  const std::int64_t run = has_channels ? element_count(values.shape(), axis + 1, values.rank()) : kChunk;
  const bool has_rows = has_channels && run == 1;
  const std::int64_t length = std::max<std::int64_t>(has_rows ? count : run, 1);
  const auto sum = [&](std::int64_t begin, std::int64_t end) {
    Sums sums{std::vector<double>(count), std::vector<double>(count), std::vector<Bin>(kBins)};
    for (std::int64_t line = begin, start = begin * length; line < end; ++line, start += length) {
      for (std::int64_t first = 0; first < length; first += kChunk) {
        sums.add_chunk(x + start + first, g + start + first, std::min({kChunk, length - first, size - start}),
                       has_rows ? first : line % count, has_rows);
      }
      if (has_rows && *trailing_axes_ == 0) sums.add_row(context, x + start, g + start, length);
    }
    return sums;
  };
  channels_.resize(std::max<std::size_t>(count, channels_.size()));
  sums_.resize(channels_.size());
  std::vector<Bin> bins = all_bins();
  Range whole;
  double of_rows = 0;
  for (const Sums& sums : sum_in_shards(context, divide_up(size, length), length, sum)) {
    std::ranges::transform(sums.channels, channels_, channels_.begin(), std::plus());
    std::ranges::transform(sums.totals, sums_, sums_.begin(), std::plus());
    std::ranges::transform(sums.bins, bins, bins.begin(),
                           [](Bin a, Bin b) { return Bin{a.weight + b.weight, a.count + b.count}; });
    squares_ += sums.squares;
    per_token_ += sums.per_token;
    of_rows += sums.of_rows;
    whole = {std::min(whole.min, sums.whole.min), std::max(whole.max, sums.whole.max)};
  }
  used_bins_.clear();
  for (int index = 0; index < kBins; ++index) {
    if (bins[index].count > 0) used_bins_.emplace_back(index, bins[index]);
  }
  dynamic_ += of_rows * noise_of_range(whole.max - whole.min);
  ++samples_;
  elements_ += static_cast<double>(size);
}

std::vector<double> Sensitivity::channels() const {
  std::vector<double> means = channels_;
  for (double& mean : means) mean /= samples_;
  return means;
}

double Sensitivity::variance() const {
  const double means = std::transform_reduce(sums_.begin(), sums_.end(), sums_.begin(), 0.0) *
                       static_cast<double>(sums_.size()) / elements_;
  return squares_ > means ? (squares_ - means) / elements_ : 0;
}

std::vector<Sensitivity::Bin> Sensitivity::all_bins() const {
  std::vector<Bin> bins(kBins);
  for (const auto& [index, bin] : used_bins_) bins[index] = bin;
  return bins;
}

/// A bin with few values borrows from those nearer to zero.
double Sensitivity::weight_near(std::span<const Bin> bins, float value) {
  constexpr double kEnoughValues = 64;
  const int first = static_cast<int>(std::bit_cast<std::uint32_t>(value) >> kShift), zero = first & kBins / 2;
  Bin pooled;
  for (int bin = first; bin >= zero && pooled.count < kEnoughValues; --bin)
    pooled = {pooled.weight + bins[bin].weight, pooled.count + bins[bin].count};
  for (int bin = 0; pooled.count < 4 && bin < kBins; ++bin)
    pooled = {pooled.weight + bins[bin].weight, pooled.count + bins[bin].count};
  return pooled.count > 0 ? pooled.weight / pooled.count : 0;
}

std::vector<double> Sensitivity::weighted_bins(const Statistics& statistics, double least) const {
  const double floor = least * std::reduce(channels_.begin(), channels_.end()) / elements_;
  const auto counts = statistics.bins();
  const double all = static_cast<double>(std::reduce(counts.begin(), counts.end(), statistics.zeros()));
  const std::vector<Bin> bins = all_bins();
  std::vector<double> weighted(counts.size());
  for (int bin = 0; bin < Statistics::kBins; ++bin) {
    if (counts[bin] == 0) continue;
    weighted[bin] = static_cast<double>(counts[bin]) / all * elements_ / samples_ *
                    std::max(weight_near(bins, static_cast<float>(statistics.centre(bin))), floor);
  }
  return weighted;
}

std::vector<double> relative_bins(const Statistics& statistics) {
  const auto counts = statistics.bins();
  std::vector<double> weighted(counts.begin(), counts.end());
  double power = 0;
  for (int bin = 0; bin < Statistics::kBins; ++bin) power += weighted[bin] * std::pow(statistics.centre(bin), 2);
  for (double& weight : weighted) weight = power > 0 ? weight / power : 0;
  return weighted;
}

}  // namespace qfuse::calibrate
