// The scalar reference of the micro-kernels on rows of floats, and on weights of a few bits.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <functional>
#include <limits>
#include <numeric>

#include "kernels/microkernels.h"

namespace qfuse::kernels::scalar {

inline constexpr float kNan = std::numeric_limits<float>::quiet_NaN();

inline bool softmax(const float* input, std::size_t count, float scale, const float* mask, float* output) {
  for (std::size_t i = 0; i < count; ++i) output[i] = input[i] * scale + (mask ? mask[i] : 0);
  const float peak = *std::max_element(output, output + count);
  for (std::size_t i = 0; i < count; ++i) output[i] = std::exp(output[i] - peak);
  const auto sum = static_cast<float>(std::accumulate(output, output + count, 0.0));
  for (std::size_t i = 0; i < count; ++i) output[i] /= sum;
  return !std::isnan(sum);
}

inline RowMoments normalize(const float* input, std::size_t count, const NormTerms& terms, float* output) {
  const auto length = static_cast<double>(count);
  const double exact_mean = terms.centres ? std::accumulate(input, input + count, 0.0) / length : 0;
  double squares = 0;
  for (std::size_t i = 0; i < count; ++i) squares += (input[i] - exact_mean) * (input[i] - exact_mean);
  const auto mean = static_cast<float>(exact_mean);
  const auto factor = static_cast<float>(1 / std::sqrt(squares / length + terms.epsilon));
  for (std::size_t i = 0; i < count; ++i)
    output[i] = (input[i] - mean) * factor * terms.gains[i] + (terms.shifts ? terms.shifts[i] : 0);
  return {mean, factor};
}

inline void extremes(const float* input, std::size_t count, float* min, float* max) {
  const bool has_nan = std::any_of(input, input + count, [](float value) { return std::isnan(value); });
  *min = has_nan ? kNan : *std::min_element(input, input + count);
  *max = has_nan ? kNan : *std::max_element(input, input + count);
}

inline int code_at(const CodeBlock& block, int step, int column) {
  const int per_word = 32 / block.bits, place = step % per_word;
  const std::uint32_t word = block.words[step / per_word * block.columns + column];
  return static_cast<int>(word >> (place % 4 * 8 + place / 4 * block.bits) & ((1U << block.bits) - 1));
}

inline float weight_at(const CodeBlock& block, int step, int column) {
  return (static_cast<float>(code_at(block, step, column)) - block.zero_points[column]) * block.scales[column];
}

inline void dequantize(const CodeBlock& block, float* weights) {
  for (int step = 0; step < block.steps; ++step) {
    for (int column = 0; column < block.columns; ++column) *weights++ = weight_at(block, step, column);
  }
}

inline void multiply_row(const CodeBlock& block, const float* input, float* sums) {
  for (int step = 0; step < block.steps; ++step) {
    for (int column = 0; column < block.columns; ++column) sums[column] += input[step] * weight_at(block, step, column);
  }
}

inline void round_blocks(const float* input, int block_size, int blocks, RoundedSlice& output) {
  for (int block = 0; block < blocks; ++block) {
    const int first = block * block_size;
    float min = 0, max = 0;
    extremes(input + first, block_size, &min, &max);
    const float peak = std::max(std::abs(min), std::abs(max));
    const bool usable = peak >= kSmallestBlockPeak && std::isfinite(peak);
    output.negated_sums[block] = 0;
    for (int i = first; i < first + block_size; ++i) {
      output.values[i] = static_cast<std::int8_t>(usable ? std::nearbyint(input[i] * (127 / peak)) : 0);
      output.negated_sums[block] -= output.values[i];
    }
    output.scales[block] = std::isfinite(peak) ? peak / 127 : kNan;
  }
}

inline constexpr int kRoundedWidth = 16;

inline void multiply_rounded(const RoundedProduct& product) {
  const CodePanel& codes = product.codes;
  for (std::ptrdiff_t row = 0; row < product.rows; ++row)
    std::copy_n(product.start, kRoundedWidth, product.totals + row * kSumsStride);
  for (std::ptrdiff_t block = 0; block < codes.blocks; ++block) {
    const std::ptrdiff_t first = block * codes.block_size, place = first % RoundedSlice::kSteps;
    for (std::ptrdiff_t column = 0; column < kRoundedWidth; ++column) {
      std::uint32_t scale = 0;
      const std::ptrdiff_t word = codes.short_scales ? column % (kRoundedWidth / 2) : column;
      std::memcpy(&scale, codes.scales + block * codes.stride + 4 * word, 4);
      if (codes.short_scales) scale = word == column ? scale << 16 : scale >> 16 << 16;
      int weights[RoundedSlice::kSteps];
      for (std::ptrdiff_t step = 0; step < codes.block_size; ++step) {
        const std::ptrdiff_t bit = step / 4 * codes.bits;
        const std::byte* at = codes.words + block * codes.stride + (bit / 8 * kRoundedWidth + column) * 4 + step % 4;
        const int next = bit % 8 + codes.bits > 8 ? std::to_integer<int>(at[std::ptrdiff_t{4} * kRoundedWidth]) : 0;
        weights[step] = ((std::to_integer<int>(*at) | next << 8) >> bit % 8 & ((1 << codes.bits) - 1)) -
                        std::to_integer<int>(codes.zero_points[block * codes.zero_point_stride + column]);
      }
      for (std::ptrdiff_t row = 0; row < product.rows; ++row) {
        const RoundedSlice& input = product.input[first / RoundedSlice::kSteps * product.slice_stride + row];
        const int sum = std::inner_product(weights, weights + codes.block_size, input.values + place, 0);
        float& total = product.totals[row * kSumsStride + column];
        total = std::fma(static_cast<float>(sum), std::bit_cast<float>(scale) * input.scales[place / codes.block_size],
                         total);
      }
    }
  }
}

inline std::byte round_to_byte(float value, ByteRounding rounding) {
  const auto low = static_cast<float>(rounding.min - rounding.zero_point);
  const auto high = static_cast<float>(rounding.max - rounding.zero_point);
  return static_cast<std::byte>(std::lrint(value > low ? std::min(value, high) : low) + rounding.zero_point);
}

inline void quantize_quotients(const float* input, std::size_t count, float divisor, float scale, ByteRounding rounding,
                               std::byte* output) {
  for (std::size_t i = 0; i < count; ++i) output[i] = round_to_byte(input[i] / divisor / scale, rounding);
}

inline void stream(const float* from, std::ptrdiff_t from_stride, float* to, std::ptrdiff_t to_stride,
                   std::size_t count, std::ptrdiff_t rows) {
  for (std::ptrdiff_t row = 0; row < rows; ++row) std::copy_n(from + row * from_stride, count, to + row * to_stride);
}

inline constexpr RowKernels kRows{softmax, normalize, extremes, quantize_quotients, stream, [] {}};
inline constexpr CodeKernels kCodes{dequantize, multiply_row, round_blocks};

}  // namespace qfuse::kernels::scalar
