#include "calibrate/sensitivity.h"

#include <bit>
#include <numeric>

#include "core/shape.h"

namespace qfuse::calibrate {
namespace {

/// Zero for what is not finite.
float square(float value) { return value * value < std::numeric_limits<float>::infinity() ? value * value : 0; }

double noise_of_range(double width) { return width * width / (255.0 * 255 * 12); }

}  // namespace

void Sensitivity::add(const Tensor& values, const Tensor& gradient) {
  const std::span<const float> x = values.values<float>(), g = gradient.values<float>();
  const bool has_channels = trailing_axes_ && *trailing_axes_ < values.rank();
  const std::size_t axis = has_channels ? values.rank() - 1 - *trailing_axes_ : 0;
  const std::size_t count = has_channels ? values.shape()[axis] : 1;
  const std::size_t run = has_channels ? element_count(values.shape(), axis + 1, values.rank()) : x.size();
  channels_.resize(std::max(count, channels_.size()));
  sums_.resize(channels_.size());
  std::vector<Bin> bins = all_bins();
  double squares = 0;
  for (std::size_t start = 0, channel = 0; start < x.size();
       start += run, channel = channel + 1 == count ? 0 : channel + 1) {
    // Zeros come in no order, so they are filtered out without a branch.
    constexpr std::size_t kChunk = 256;
    for (std::size_t first = start; first < start + run; first += kChunk) {
      std::uint32_t kept[kChunk];
      std::size_t size = 0;
      for (std::size_t i = first; i < std::min(first + kChunk, start + run); ++i) {
        kept[size] = static_cast<std::uint32_t>(i - first);
        size += std::bit_cast<std::uint32_t>(x[i]) << 1 != 0 ? 1 : 0;
      }
      double sum = 0, total = 0;
      for (const std::uint32_t i : std::span(kept, size)) {
        const float weight = square(g[first + i]);
        Bin& bin = bins[std::bit_cast<std::uint32_t>(x[first + i]) >> kShift];
        bin = {bin.weight + weight, bin.count + 1};
        sum += weight;
        squares += square(x[first + i]);
        total += x[first + i];
      }
      channels_[channel] += sum;
      sums_[channel] += total;
    }
  }
  used_bins_.clear();
  for (int index = 0; index < kBins; ++index) {
    if (bins[index].count > 0) used_bins_.emplace_back(index, bins[index]);
  }
  if (has_channels && *trailing_axes_ == 0) add_rows(x, g, static_cast<std::int64_t>(count));
  ++samples_;
  elements_ += static_cast<double>(x.size());
  squares_ += squares;
}

void Sensitivity::add_rows(std::span<const float> values, std::span<const float> gradient, std::int64_t length) {
  Range whole;
  double total = 0;
  for (std::int64_t start = 0; start < std::ssize(values); start += length) {
    Range row;
    double weight = 0;
    for (std::int64_t i = start; i < start + length; ++i) {
      row = {std::min(row.min, values[i]), std::max(row.max, values[i])};
      weight += square(gradient[i]);
    }
    if (!std::isfinite(row.max - row.min)) continue;
    whole = {std::min(whole.min, row.min), std::max(whole.max, row.max)};
    total += weight;
    per_token_ += weight * noise_of_range(2 * std::max(-row.min, row.max));
  }
  dynamic_ += total * noise_of_range(whole.max - whole.min);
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
