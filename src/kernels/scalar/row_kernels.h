// The scalar reference of the micro-kernels on rows of floats, and on weights of a few bits.
#pragma once

#include <algorithm>
#include <cmath>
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

inline void widen(const CodeBlock& block, bool split, std::byte* weights, std::int32_t* initial) {
  const int centre = block.bits == 8 ? 128 : 0;
  std::fill_n(initial, block.columns, 0);
  for (int step = 0; step < block.steps; ++step) {
    for (int column = 0; column < block.columns; ++column) {
      const int code = code_at(block, step, column), second = split ? code / 2 - centre / 2 : 0;
      const int at = (step / 4 * block.columns + column) * 4 + step % 4;
      weights[at] = static_cast<std::byte>(code - centre - second);
      if (split) weights[at + block.steps * block.columns] = static_cast<std::byte>(second);
      initial[column] -= 128 * (code - centre);
    }
  }
}

inline void add_sums(const CodeBlock& block, const BlockSums& part) {
  for (int row = 0; row < part.rows; ++row) {
    for (int column = 0, at = row * kSumsStride; column < block.columns; ++column, ++at) {
      const float zero_point = block.zero_points[column] - (block.bits == 8 ? 128.0F : 0.0F);
      const float sum = std::fma(-part.input_sums[row], zero_point, static_cast<float>(part.sums[at]));
      part.totals[at] = std::fma(sum, block.scales[column] * part.input_scales[row], part.totals[at]);
    }
  }
}

inline void quantize_block(const float* input, int count, std::byte* output, float* scale, float* sum) {
  float min = 0, max = 0;
  extremes(input, count, &min, &max);
  const float peak = std::max(std::abs(min), std::abs(max));
  const bool usable = peak >= kSmallestBlockPeak && std::isfinite(peak);
  *sum = 0;
  for (int i = 0; i < count; ++i) {
    const float integer = usable ? std::nearbyint(input[i] * (127 / peak)) : 0;
    output[i] = static_cast<std::byte>(static_cast<int>(integer) + 128);
    *sum += integer;
  }
  *scale = std::isfinite(peak) ? peak / 127 : kNan;
}

inline void softmax_rows(const ScoreBlock& block) {
  for (std::ptrdiff_t row = 0; row < block.rows; ++row) {
    float* const scores = block.scores + row * block.stride;
    const float* const mask = block.mask ? block.mask + row * block.mask_stride : nullptr;
    if (!softmax(scores, block.count, block.scale, mask, scores) && block.nan_as_zero)
      std::fill_n(scores, block.count, 0.0F);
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

inline constexpr RowKernels kRows{softmax, normalize, extremes, softmax_rows, quantize_quotients};
inline constexpr CodeKernels kCodes{dequantize, multiply_row, widen, add_sums, quantize_block};

}  // namespace qfuse::kernels::scalar
