#include "calibrate/fit/moments.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/shape.h"
#include "formats/weight_format.h"
#include "kernels/conv.h"

namespace qfuse::calibrate {
namespace {

/// Tokens that are rounded together. More would make the steps coarser, and fewer the products slower.
constexpr std::int64_t kTokensAtOnce = 1024;
constexpr std::int32_t kZeroByte = 128;

/// Tokens in 8 bits, with a row and a scale for each channel.
struct ChannelBytes {
  ChannelBytes(const kernels::Context& context, const MatrixView& tokens, std::span<const float> factors)
      : channels(tokens.columns),
        length(round_up(tokens.rows, 4)),
        bytes(channels * length, std::byte{kZeroByte}),
        scales(channels) {
    constexpr std::int64_t kChannels = 32;
    context.parallel_for(divide_up(channels, kChannels), kChannels * length, [&](std::int64_t begin, std::int64_t end) {
      std::vector<std::array<float, kChannels>> strip(tokens.rows);
      for (std::int64_t first = begin * kChannels; first < std::min(end * kChannels, channels); first += kChannels) {
        const std::int64_t count = std::min(kChannels, channels - first);
        std::array<float, kChannels> peaks{}, steps_per_unit{};
        for (std::int64_t token = 0; token < tokens.rows; ++token) {
          const float *row = tokens.block(token, first, 1, count).data, factor = factors[token];
          for (std::int64_t i = 0; i < count && factor > 0; ++i) strip[token][i] = row[i] * factor;
          for (std::int64_t i = 0; i < kChannels; ++i) peaks[i] = std::max(peaks[i], std::abs(strip[token][i]));
        }
        for (std::int64_t i = 0; i < count; ++i) {
          scales[first + i] = std::max(peaks[i] / 127, kSmallestScale);
          steps_per_unit[i] = 1 / scales[first + i];
        }
        std::vector<std::array<std::uint8_t, kChannels>> codes(tokens.rows);
        for (std::int64_t token = 0; token < tokens.rows; ++token) {
          for (std::int64_t i = 0; i < kChannels; ++i)
            codes[token][i] = static_cast<std::uint8_t>(
                formats::nearest_integer(strip[token][i] * steps_per_unit[i] + kZeroByte, 1, 255));
        }
        for (std::int64_t i = 0; i < count; ++i) {
          std::byte* const out = &bytes[(first + i) * length];
          for (std::int64_t token = 0; token < tokens.rows; ++token) out[token] = std::byte{codes[token][i]};
        }
      }
    });
  }

  std::int64_t channels, length;
  std::vector<std::byte> bytes;
  std::vector<float> scales;
};

/// Adds left times the transpose of right. If they are one, then only in the lower triangle.
void add_correlations(const kernels::Context& context, const ChannelBytes& left, const ChannelBytes& right,
                      Matrix& sums) {
  constexpr std::int64_t kColumns = 128, kRows = 384;
  const std::int64_t strips = divide_up(right.channels, kColumns), length = left.length;
  context.parallel_for(strips, left.channels * length, [&](std::int64_t begin, std::int64_t end) {
    kernels::Context own(context.isa());
    std::vector<float> products(kRows * kColumns);
    for (std::int64_t turn = begin; turn < end; ++turn) {
      // From both ends in turn, since those of a triangle get shorter.
      const std::int64_t column = (turn % 2 == 0 ? turn / 2 : strips - 1 - turn / 2) * kColumns;
      const std::int64_t width = std::min(kColumns, right.channels - column);
      const kernels::IntegerFilter filter = kernels::pack_filter(
          own.isa(), {.outputs = width, .inputs = length},
          kernels::ByteWeights{&right.bytes[column * length], false, {length, 1, 0}, {&kZeroByte, 1}});
      for (std::int64_t row = &left == &right ? column : 0; row < left.channels; row += kRows) {
        const std::int64_t height = std::min(kRows, left.channels - row);
        convolve(own, {.batch = height}, {&left.bytes[row * length], {1, kZeroByte, false}}, filter,
                 {.output = kernels::IntegerEpilogue::Output::floats,
                  .multipliers = std::span(right.scales).subspan(column, width),
                  .row_factors = std::span(left.scales).subspan(row, height)},
                 reinterpret_cast<std::byte*>(products.data()));
        sums.add({products.data(), height, width}, 1, row, column);
      }
    }
  });
}

}  // namespace

void damp_outliers(const kernels::Context& context, const MatrixView& tokens, std::span<float> factors) {
  constexpr float kOutlier = 4;  // times the median power
  std::vector<float> powers(tokens.rows);
  context.parallel_for(tokens.rows, tokens.columns, [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t token = begin; token < end; ++token) {
      const float* row = tokens.row_block(token, 1).data;
      const float power = std::transform_reduce(row, row + tokens.columns, row, 0.0F);
      powers[token] = std::isfinite(power) ? power : INFINITY;
    }
  });
  std::vector<float> sorted = powers;
  const auto median = sorted.begin() + tokens.rows / 2;
  std::ranges::nth_element(sorted, median);
  const float limit = kOutlier * *median;
  for (std::int64_t token = 0; token < tokens.rows; ++token) {
    const float power = powers[token];
    if (std::isinf(power) || (limit > 0 && power > limit))
      factors[token] = std::min(factors[token], std::isinf(power) ? 0 : std::sqrt(limit / power));
  }
}

Moments::Moments(const kernels::Context& context, std::int64_t inputs, std::optional<MatrixView> weights)
    : gram(inputs, inputs),
      context_(context),
      weights_(weights),
      inputs_(kTokensAtOnce, inputs),
      targets_(kTokensAtOnce, weights ? weights->rows : 0) {
  if (weights) correlations.fill(Matrix(inputs, weights->rows));
}

void Moments::add(std::span<const float> inputs, std::span<const float> targets, std::size_t half) {
  if (half != half_ && weights_) flush();
  half_ = half;
  const std::int64_t depth = inputs_.columns(), width = targets_.columns();
  for (std::int64_t token = 0; token < std::ssize(inputs) / depth; ++token) {
    std::copy_n(&inputs[token * depth], depth, inputs_[waiting_]);
    if (weights_) std::copy_n(&targets[token * width], width, targets_[waiting_]);
    if (++waiting_ == kTokensAtOnce) flush();
  }
}

void Moments::flush() {
  const std::int64_t count = std::exchange(waiting_, 0);
  if (count == 0) return;
  tokens += count;
  const MatrixView inputs = inputs_.view().row_block(0, count), misses = targets_.view().row_block(0, count);
  std::vector<float> factors(count, 1);
  damp_outliers(context_, inputs, factors);
  if (weights_) {
    add_product(context_, inputs, weights_->transposed(), -1, targets_);
    damp_outliers(context_, misses, factors);
  }
  const ChannelBytes rounded(context_, inputs, factors);
  add_correlations(context_, rounded, rounded, gram);
  if (weights_) add_correlations(context_, rounded, {context_, misses, factors}, correlations.at(half_));
}

void Moments::finish() {
  flush();
  inputs_ = targets_ = {};
}

}  // namespace qfuse::calibrate
