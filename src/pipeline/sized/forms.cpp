#include "pipeline/sized/forms.h"

#include <numeric>

#include "core/memory.h"
#include "core/shape.h"
#include "qdq/narrow_storage.h"

namespace qfuse::pipeline {
namespace {

using calibrate::Matrix;

double sum_of(std::span<const float> values) { return std::reduce(values.begin(), values.end(), 0.0); }

std::span<const float> block_of(std::span<const float> values, std::size_t block, std::size_t size) {
  return values.subspan(block * size, std::min(size, values.size() - block * size));
}

/// With a row for each of a matrix's smallest blocks, and a column for each channel.
struct BlockSummary {
  BlockSummary(const calibrate::MatrixView& weights, std::int64_t size)
      : low(divide_up(weights.columns, size), weights.rows), high(low), squares(low) {
    constexpr std::int64_t kStrip = 64;
    for (std::int64_t first = 0; first < weights.rows; first += weights.row_stride == 1 ? weights.rows : kStrip) {
      const std::int64_t end = weights.row_stride == 1 ? weights.rows : std::min(first + kStrip, weights.rows);
      for (std::int64_t i = 0; i < weights.columns; ++i) {
        float *lows = low[i / size], *highs = high[i / size], *sums = squares[i / size];
        for (std::int64_t channel = first; channel < end; ++channel) {
          const float weight = weights(channel, i);
          lows[channel] = std::min(lows[channel], weight);
          highs[channel] = std::max(highs[channel], weight);
          sums[channel] += weight * weight;
        }
      }
    }
  }

  Matrix low, high, squares;
};

/// Each channel's share of the gradient. One that was quiet in these samples may not always be.
std::vector<double> channel_shares(std::span<const float> gradients, std::int64_t channels) {
  constexpr double kEvenShare = 0.1;
  const double total = sum_of(gradients), even = 1 / static_cast<double>(channels);
  std::vector<double> shares(channels, even);
  for (std::size_t i = 0; total > 0 && i < gradients.size(); ++i)
    shares[i] = kEvenShare * even + (1 - kEvenShare) * gradients[i] / total;
  return shares;
}

/// Where the channels fall into the two runs that differ most in their damage, as the values of a joint projection do
/// from its queries and keys. 0 if they are too few.
std::int64_t best_cut(std::span<const double> damages) {
  constexpr std::int64_t kPanel = 64;
  const double total = std::reduce(damages.begin(), damages.end());
  const auto cost = [](double sum, std::int64_t count) {
    return static_cast<double>(count) * std::log(sum / static_cast<double>(count));
  };
  std::int64_t best = 0;
  double before = 0, least = INFINITY;
  for (std::int64_t cut = kPanel; cut + kPanel <= std::ssize(damages); cut += kPanel) {
    before = std::reduce(&damages[cut - kPanel], &damages[cut], before);
    const double both = cost(before, cut) + cost(total - before, std::ssize(damages) - cut);
    if (both < least) std::tie(best, least) = std::tie(cut, both);
  }
  return best;
}

std::vector<int> widths_for(const SizedMatrix& matrix, const Settings& settings) {
  std::vector<int> widths = allowed_bits(settings);
  // Only the newest runtimes gather rows of 2 bits.
  if (!matrix.gathers.empty()) std::erase(widths, 2);
  return widths;
}

/// Of a uniform step, for a range of 1.
double rounding_noise(int last_code) { return 1 / (12.0 * last_code * last_code); }

}  // namespace

std::vector<int> allowed_bits(const Settings& settings) {
  std::vector<int> all;
  for (int bits = settings.has_narrow_weights() ? 4 : formats::kFewestBits; bits <= 8; ++bits) {
    if (settings.odd_bits || std::has_single_bit(static_cast<unsigned>(bits))) all.push_back(bits);
  }
  return all;
}

// Between each layer counting alike, and each weight.
double assumed_damage(double weights) { return std::sqrt(weights); }

MatrixForms::MatrixForms(const SizedMatrix& matrix, const Settings& settings)
    : matrix_(matrix), inputs_(matrix.sensitivity.inputs) {
  const calibrate::MatrixView weights = matrix.by_channel();
  const std::int64_t channels = weights.rows, depth = weights.columns, smallest = matrix.block_sizes[0];
  const MatrixSensitivity& sensitivity = matrix.sensitivity;
  const double total = sum_of(inputs_) + sum_of(sensitivity.gathered);
  is_measured_ = total > 0 && std::isfinite(total);
  if (!is_measured_) inputs_.assign(depth, 1);
  inputs_.resize(depth);
  const std::vector<float> gathered =
      is_measured_ && !sensitivity.gathered.empty() ? sensitivity.gathered : std::vector<float>(depth);
  const std::vector<double> shares =
      channel_shares(is_measured_ ? sensitivity.outputs : std::vector<float>{}, channels);

  const BlockSummary summary(weights, smallest);
  release_pages(matrix.values);
  std::vector<double> damages(channels);
  for (std::int64_t block = 0; block < summary.squares.rows(); ++block) {
    const double input = sum_of(block_of(inputs_, block, smallest)) / static_cast<double>(smallest);
    const double column = sum_of(block_of(gathered, block, smallest)) / static_cast<double>(smallest * channels);
    for (std::int64_t channel = 0; channel < channels; ++channel)
      damages[channel] += summary.squares[block][channel] * (input * shares[channel] + column);
  }
  whole_damage_ = std::reduce(damages.begin(), damages.end());
  if (!is_measured_) assume(1);
  const std::int64_t cut = is_measured_ && matrix.gathers.empty() ? best_cut(damages) : 0;

  std::size_t peak = 0;
  for (const std::int64_t size : matrix.block_sizes) {
    std::array<Terms, 2>& sides = terms_.emplace_back();
    for (std::int64_t block = 0; block * size < depth; ++block, ++peak) {
      const std::int64_t first = block * size / smallest, end = std::min(first + size / smallest, summary.low.rows());
      const double column = sum_of(block_of(gathered, block, size)) / static_cast<double>(channels);
      const double input_noise =
          is_measured_ && peak < sensitivity.peaks.size() ? sensitivity.peaks[peak] * rounding_noise(INT8_MAX) : 0;
      for (Terms& side : sides) side.squared_ranges.push_back(0);
      for (std::int64_t channel = 0; channel < channels; ++channel) {
        double low = 0, high = 0, squares = 0;
        for (std::int64_t i = first; i < end; ++i) {
          low = std::min<double>(low, summary.low[i][channel]);
          high = std::max<double>(high, summary.high[i][channel]);
          squares += summary.squares[i][channel];
        }
        Terms& side = sides[channel < cut ? 0 : 1];
        side.squared_ranges.back() += shares[channel] * (high - low) * (high - low);
        side.of_table += column * (high - low) * (high - low);
        side.of_inputs += input_noise * shares[channel] * squares;
      }
    }
  }

  const std::vector<int> widths = widths_for(matrix, settings);
  for (std::size_t index = 0; index < matrix.block_sizes.size(); ++index) {
    const auto format = [&](int bits) { return formats::BlockFormat::compact(bits, matrix.block_sizes[index]); };
    for (const int bits : widths) {
      add_form({{channels, format(bits)}}, index);
      for (const int other : cut > 0 ? widths : std::vector<int>{}) {
        if (other != bits) add_form({{cut, format(other)}, {channels - cut, format(bits)}}, index);
      }
    }
  }
}

void MatrixForms::add_form(const Parts& parts, std::size_t size_index) {
  Form form{parts, size_index, bytes_of(matrix_, parts), parts.size() > 1 ? policy::kBytesPerSplit : 0};
  for (const formats::BlockPart& part : parts) form.loaded_bytes += qdq::loaded_bytes(std::ssize(inputs_), part);
  forms_.push_back(std::move(form));
}

double MatrixForms::bytes_of(const SizedMatrix& matrix, const Parts& parts) {
  // A packed op's attributes and declared type, and how often it adds a name.
  constexpr double kOpBytes = 190, kWeightNames = 5;
  double bytes = matrix.column_factors.empty()
                     ? 0
                     : kOpBytes * kWeightNames + 4.0 * static_cast<double>(matrix.column_factors.size());
  for (const formats::BlockPart& part : parts) {
    bytes += qdq::stored_bytes(matrix.by_channel().columns, part);
    for (const ir::Node* node : matrix.readers()) {
      const std::size_t weight = node->input(node->is("Gather") ? 0 : 1)->name().size();
      bytes +=
          kOpBytes + kWeightNames * static_cast<double>(weight) + static_cast<double>(node->output()->name().size());
    }
  }
  return bytes;
}

double MatrixForms::least_bytes(const SizedMatrix& matrix, const Settings& settings) {
  double least = INFINITY;
  for (const std::int64_t size : matrix.block_sizes) {
    const formats::BlockFormat format = formats::BlockFormat::compact(widths_for(matrix, settings)[0], size);
    least = std::min(least, bytes_of(matrix, {{matrix.by_channel().rows, format}}));
  }
  return least;
}

Offers MatrixForms::offers(std::span<const float> shares) const {
  std::vector<float> left = inputs_;
  for (std::size_t i = 0; i < left.size(); ++i) left[i] *= shares[i % shares.size()];
  std::vector<std::array<double, 2>> of_steps(terms_.size());
  for (std::size_t index = 0; index < terms_.size(); ++index) {
    for (const std::size_t side : {0, 1}) of_steps[index][side] = terms_[index][side].of_table;
    for (std::size_t block = 0; block < terms_[index][0].squared_ranges.size(); ++block) {
      const double input = sum_of(block_of(left, block, matrix_.block_sizes[index]));
      for (const std::size_t side : {0, 1}) of_steps[index][side] += input * terms_[index][side].squared_ranges[block];
    }
  }
  Offers offers;
  for (const Form& form : forms_) {
    double damage = 0;
    for (const std::size_t side : {0, 1}) {
      const formats::BlockPart& part = side == 0 ? form.parts.front() : form.parts.back();
      damage += of_steps[form.size_index][side] * rounding_noise(part.format.last_code()) +
                terms_[form.size_index][side].of_inputs;
    }
    offers.push_back({form.bytes, factor_ * damage});
  }
  return offers;
}

double MatrixForms::mean_of(std::span<const float> shares) const {
  const double total = sum_of(inputs_);
  return total > 0 ? std::transform_reduce(inputs_.begin(), inputs_.end(), shares.begin(), 0.0) / total : 1;
}

std::optional<double> MatrixForms::against_assumption() const {
  if (!is_measured_) return std::nullopt;
  return whole_damage_ / assumed_damage(static_cast<double>(matrix_.values.size()));
}

void MatrixForms::assume(double factor) {
  if (!is_measured_ && whole_damage_ > 0)
    factor_ = factor * assumed_damage(static_cast<double>(matrix_.values.size())) / whole_damage_;
}

}  // namespace qfuse::pipeline
