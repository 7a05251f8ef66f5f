// The scalar reference: it defines each micro-kernel's result, and serves CPUs that have no SIMD path.
#include "kernels/microkernels.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <numbers>

#include "kernels/scalar/attention_kernels.h"
#include "kernels/scalar/row_kernels.h"

namespace qfuse::kernels {
namespace {

using scalar::round_to_byte;

constexpr int kLanes = 16;

template <class T>
T read(const std::byte* base, std::ptrdiff_t index = 0) {
  T value;
  std::memcpy(&value, base + index * static_cast<std::ptrdiff_t>(sizeof value), sizeof value);
  return value;
}

template <class T>
void write(std::byte* base, std::size_t index, T value) {
  std::memcpy(base + index * sizeof value, &value, sizeof value);
}

std::int32_t read_byte(const std::byte* address, bool is_signed) {
  return is_signed ? std::int32_t{read<std::int8_t>(address)} : std::int32_t{read<std::uint8_t>(address)};
}

std::uint32_t dense_bytes(const std::byte* input, const std::byte* weight, int /*column*/) {
  std::int32_t sum = 0;
  for (int i = 0; i < kStepBytes; ++i) sum += read<std::uint8_t>(input, i) * read<std::int8_t>(weight, i);
  return sum;
}

std::uint32_t depthwise_bytes(const std::byte* input, const std::byte* weight, int column) {
  return read<std::uint8_t>(input, column) * read<std::int32_t>(weight);
}

float dense_floats(const std::byte* input, const std::byte* weight, int /*column*/) {
  return read<float>(input) * read<float>(weight);
}

float depthwise_floats(const std::byte* input, const std::byte* weight, int column) {
  return read<float>(input, column) * read<float>(weight);
}

template <auto Product>
void multiply(const TileBlock& block) {
  for (std::ptrdiff_t row = 0; row < block.row_count; ++row) {
    decltype(Product(nullptr, nullptr, 0)) sums[kLanes];
    std::memcpy(sums, block.initial + row * block.initial_stride, sizeof sums);
    const std::byte* weight = block.weights;
    for (const Span* span = block.spans; span != block.spans + block.span_count; ++span) {
      const std::byte* input = block.rows[row] + block.input_offset + span->offset;
      for (int step = 0; step < span->steps; ++step, input += kStepBytes) {
        for (int column = 0; column < kLanes; ++column, weight += 4) sums[column] += Product(input, weight, column);
      }
    }
    std::memcpy(block.sums + row * kSumsStride * 4, sums, sizeof sums);
  }
}

template <auto Product>
constexpr TileKernel kTile{.multiply = multiply<Product>, .lanes = kLanes, .max_vectors = 1, .saturates = false};

template <class Sum, class Finish>
void finish_sums(const SumsBlock& block, Finish finish) {
  for (std::ptrdiff_t row = 0; row < block.rows; ++row) {
    for (int column = 0; column < block.columns; ++column) {
      const auto sum = static_cast<float>(read<Sum>(block.sums, row * kSumsStride + column));
      write(block.output + row * block.output_stride, column, finish(sum, column));
    }
  }
}

void requantize_sums(const SumsBlock& block, const float* multipliers, ByteRounding rounding) {
  finish_sums<std::int32_t>(block,
                            [&](float sum, int column) { return round_to_byte(sum * multipliers[column], rounding); });
}

void scale_sums(const SumsBlock& block, const float* row_factors, const float* multipliers, const float* bias) {
  for (std::ptrdiff_t row = 0; row < block.rows; ++row) {
    const float factor = row_factors ? row_factors[row] : 1;
    for (int column = 0; column < block.columns; ++column) {
      const auto sum = static_cast<float>(read<std::int32_t>(block.sums, row * kSumsStride + column));
      write(block.output + row * block.output_stride, column, sum * (multipliers[column] * factor) + bias[column]);
    }
  }
}

void clamp_sums(const SumsBlock& block, float min, float max) {
  finish_sums<float>(block, [&](float sum, int /*column*/) { return std::min(std::max(sum, min), max); });
}

void subtract_zero_points(std::byte* sums, int rows, int columns, const std::byte* row_sums,
                          const std::int32_t* zero_points) {
  for (int start = 0; start < rows * kSumsStride; start += kSumsStride) {
    for (int column = 0; column < columns; ++column) {
      const std::uint32_t excess = read<std::uint32_t>(row_sums, start) * zero_points[column];
      write(sums, start + column, read<std::uint32_t>(sums, start + column) - excess);
    }
  }
}

void quantize(const float* input, std::size_t count, float scale, ByteRounding rounding, std::byte* output) {
  for (std::size_t i = 0; i < count; ++i) output[i] = round_to_byte(input[i] / scale, rounding);
}

void dequantize(const std::byte* input, bool is_signed, std::size_t count, float scale, std::int32_t zero_point,
                float* output) {
  for (std::size_t i = 0; i < count; ++i)
    output[i] = static_cast<float>(read_byte(input + i, is_signed) - zero_point) * scale;
}

void add(const BytePair& pair, AddTerms terms, ByteRounding rounding) {
  for (std::size_t i = 0; i < pair.count; ++i) {
    const auto a = static_cast<float>(read_byte(pair.a + i, pair.is_signed));
    const auto b = static_cast<float>(read_byte(pair.b + i, pair.is_signed));
    pair.output[i] = round_to_byte(std::fma(a, terms.a_ratio, std::fma(b, terms.b_ratio, terms.offset)), rounding);
  }
}

void mul(const BytePair& pair, MulTerms terms, ByteRounding rounding) {
  for (std::size_t i = 0; i < pair.count; ++i) {
    const std::int32_t product = (read_byte(pair.a + i, pair.is_signed) - terms.a_zero_point) *
                                 (read_byte(pair.b + i, pair.is_signed) - terms.b_zero_point);
    pair.output[i] = round_to_byte(static_cast<float>(product) * terms.ratio, rounding);
  }
}

void look_up(const std::byte* input, std::size_t count, const std::byte* table, std::byte* output) {
  for (std::size_t i = 0; i < count; ++i) output[i] = table[read_byte(input + i, false)];
}

float logistic(float x) { return 1 / (1 + std::exp(-x)); }

float gelu(float x) { return static_cast<float>(0.5 * x * std::erfc(-x / std::numbers::sqrt2)); }

/// (1 + tanh(u)) / 2 is the logistic function of 2u.
float gelu_tanh(float x) {
  constexpr double kRootOfTwoOverPi = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  return static_cast<float>(x / (1 + std::exp(-2 * kRootOfTwoOverPi * (x + 0.044715 * x * x * x))));
}

void map_floats(FloatFunction function, const float* input, std::size_t count, float* output) {
  const auto map = [=](auto apply) { std::transform(input, input + count, output, apply); };
  switch (function) {
    case FloatFunction::exp: return map([](float x) { return std::exp(x); });
    case FloatFunction::sigmoid: return map(logistic);
    case FloatFunction::tanh: return map([](float x) { return std::tanh(x); });
    case FloatFunction::erf: return map([](float x) { return std::erf(x); });
    case FloatFunction::gelu: return map(gelu);
    case FloatFunction::gelu_tanh: return map(gelu_tanh);
    case FloatFunction::silu: return map([](float x) { return x * logistic(x); });
  }
}

void widen_bounds(const float* input, std::size_t count, float* min, float* max) {
  for (std::size_t i = 0; i < count; ++i) {
    if (!std::isfinite(input[i])) continue;
    *min = std::min(*min, input[i]);
    *max = std::max(*max, input[i]);
  }
}

template <class Element, class Result, class Fold, class Finish>
void pool(const PoolBlock& block, Result initial, Fold fold, Finish finish) {
  for (int row = 0; row < block.row_count; ++row) {
    for (std::size_t channel = 0; channel < block.channels; ++channel) {
      const std::byte* window = block.rows[row] + channel * sizeof(Element);
      Result result = initial;
      for (std::size_t tap = 0; tap < block.tap_count; ++tap) result = fold(result, window + block.taps[tap]);
      write<Element>(block.output, row * block.channels + channel, finish(result, row));
    }
  }
}

void max_pool_bytes(const PoolBlock& block, bool is_signed) {
  pool<std::byte>(
      block, -128, [&](std::int32_t best, const std::byte* tap) { return std::max(best, read_byte(tap, is_signed)); },
      [](std::int32_t best, int /*row*/) { return static_cast<std::byte>(best); });
}

void max_pool_floats(const PoolBlock& block) {
  pool<float>(
      block, -std::numeric_limits<float>::infinity(),
      [](float best, const std::byte* tap) { return std::max(best, read<float>(tap)); },
      [](float best, int /*row*/) { return best; });
}

void average_pool_bytes(const PoolBlock& block, bool is_signed, std::int32_t offset, const float* multipliers,
                        ByteRounding rounding) {
  pool<std::byte>(
      block, offset, [&](std::int32_t sum, const std::byte* tap) { return sum + read_byte(tap, is_signed); },
      [&](std::int32_t sum, int row) { return round_to_byte(static_cast<float>(sum) * multipliers[row], rounding); });
}

void average_pool_floats(const PoolBlock& block, const float* multipliers) {
  pool<float>(
      block, 0.0F, [](float sum, const std::byte* tap) { return sum + read<float>(tap); },
      [&](float sum, int row) { return sum * multipliers[row]; });
}

void fold_columns(const ColumnBlock& block) {
  for (std::size_t column = 0; column < block.columns; ++column) {
    float sums[ColumnBlock::kPartialSums] = {}, best = -std::numeric_limits<float>::infinity();
    for (std::ptrdiff_t row = 0; row < block.rows; ++row) {
      const float value = block.input[row * block.stride + column];
      sums[row % ColumnBlock::kPartialSums] += value;
      best = std::max(best, value);
    }
    block.output[column] = block.takes_maximum ? best : ((sums[0] + sums[1]) + (sums[2] + sums[3])) * block.factor;
  }
}

void blend(const float* input, std::size_t length, const Blend* blends, std::size_t count, float* output) {
  for (const Blend* each = blends; each != blends + count; ++each) {
    for (std::size_t i = 0; i < length; ++i)
      *output++ =
          input[each->first * length + i] * each->first_share + input[each->second * length + i] * each->second_share;
  }
}

float operand_of(const Link& link, std::ptrdiff_t row, std::ptrdiff_t column) {
  const std::ptrdiff_t at = row * link.row_stride + (link.form == Link::Form::column ? 0 : column);
  if (link.form == Link::Form::floats || link.form == Link::Form::column) return read<float>(link.operand, at);
  return (static_cast<float>(read_byte(link.operand + at, link.form == Link::Form::int8)) - link.b) * link.a;
}

float apply_link(const Link& link, float x, float y) {
  const auto gate = [&] { return std::min(std::max(std::fma(link.a, x, link.b), 0.0F), 1.0F); };
  switch (link.kind) {
    case Link::Kind::load: return y;
    case Link::Kind::add: return x + y;
    case Link::Kind::subtract: return x - y;
    case Link::Kind::subtract_from: return y - x;
    case Link::Kind::multiply: return x * y;
    case Link::Kind::divide: return x / y;
    case Link::Kind::clamp: return std::min(std::max(x, link.a), link.b);
    case Link::Kind::hard_sigmoid: return gate();
    case Link::Kind::hard_swish: return x * gate();
    case Link::Kind::leaky_relu: return x < 0 ? x * link.a : x;
    case Link::Kind::sigmoid: return logistic(x);
    case Link::Kind::silu: return x * logistic(x);
    case Link::Kind::gelu: return gelu(x);
    case Link::Kind::gelu_tanh: return gelu_tanh(x);
    case Link::Kind::to_uint8:
    case Link::Kind::to_int8: break;
  }
  return x * link.a;
}

void run_chain(const ChainBlock& block) {
  const Link& last = block.links[block.link_count - 1];
  const std::int32_t least = last.kind == Link::Kind::to_int8 ? -128 : 0;
  for (std::ptrdiff_t r = 0, row = block.first_row; r < block.rows; ++r, ++row) {
    for (std::ptrdiff_t c = 0, column = block.first_column; c < block.columns; ++c, ++column) {
      float x = 0;
      if (block.multipliers) {
        const float multiplier = block.multipliers[column] * (block.row_factors ? block.row_factors[row] : 1);
        x = std::fma(static_cast<float>(read<std::int32_t>(block.sums, r * kSumsStride + c)), multiplier,
                     block.bias[column]);
      } else if (block.sums) {
        x = read<float>(block.sums, r * kSumsStride + c);
      }
      for (const Link* link = block.links; link <= &last; ++link)
        x = apply_link(*link, x, link->kind < Link::Kind::clamp ? operand_of(*link, row, column) : 0);
      const std::ptrdiff_t at = row * block.output_stride + column;
      if (last.kind < Link::Kind::to_uint8) {
        write(block.output, at, x);
      } else {
        block.output[at] = round_to_byte(x, {static_cast<std::int32_t>(last.b), least, least + 255});
      }
    }
  }
}

}  // namespace

constinit const IntegerTiles kScalarTiles{.dense = kTile<dense_bytes>,
                                          .depthwise = kTile<depthwise_bytes>,
                                          .rounded = {scalar::multiply_rounded, scalar::kRoundedWidth}};

constinit const VectorKernels kScalarVectors{kTile<dense_floats>,
                                             kTile<depthwise_floats>,
                                             requantize_sums,
                                             scale_sums,
                                             clamp_sums,
                                             subtract_zero_points,
                                             quantize,
                                             dequantize,
                                             add,
                                             mul,
                                             look_up,
                                             map_floats,
                                             widen_bounds,
                                             max_pool_bytes,
                                             max_pool_floats,
                                             average_pool_bytes,
                                             average_pool_floats,
                                             scalar::kRows,
                                             scalar::kCodes,
                                             {fold_columns, blend},
                                             {scalar::attend_panel<kLanes>, scalar::attend_row},
                                             run_chain};

}  // namespace qfuse::kernels
