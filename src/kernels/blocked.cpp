#include "kernels/blocked.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "core/error.h"
#include "core/shape.h"
#include "kernels/arena.h"
#include "kernels/results.h"

namespace qfuse::kernels {
namespace {

/// The rows of one task. Dequantizing is repaid by many; integer sums and their float totals must share the L1 cache.
constexpr std::int64_t kFloatRows = 256, kIntegerRows = 48;

/// 16 KB of floats for the widest panel.
constexpr std::int64_t kCodeSliceSteps = 64;

/// Codes are unsigned, so signed values and their zero points move up by this.
int code_offset(const BlockedShape& shape, const BlockedWeights& weights) {
  return weights.is_signed ? 1 << (shape.bits - 1) : 0;
}

/// Moves adjacent codes to where a word has them: code i in byte i % 4.
template <int Bits>
std::uint32_t spread_codes(std::uint32_t adjacent) {
  std::uint32_t word = 0;
  for (int i = 0; i < 32 / Bits; ++i)
    word |= (adjacent >> (i * Bits) & ((1U << Bits) - 1)) << (i % 4 * 8 + i / 4 * Bits);
  return word;
}

template <int Bits>
void pack_words(BlockedFilter& filter, const BlockedWeights& weights, std::int64_t panel) {
  const std::int64_t width = filter.width, columns = std::min(width, filter.shape.outputs - panel * width);
  const std::int64_t stride = weights.strides.output;
  auto* const words = reinterpret_cast<std::uint32_t*>(filter.words.get()) + panel * filter.words_per_column * width;
  for (std::int64_t column = 0; column < columns; ++column) {
    const std::byte* from = weights.values + (panel * width + column) * stride;
    const std::int64_t whole = std::min(filter.words_per_column, stride / 4);
    for (std::int64_t word = 0; word < whole; ++word) std::memcpy(&words[word * width + column], from + 4 * word, 4);
    if (whole < filter.words_per_column) std::memcpy(&words[whole * width + column], from + 4 * whole, stride % 4);
  }
  for (std::uint32_t& word : std::span(words, filter.words_per_column * width)) word = spread_codes<Bits>(word);
}

void pack_codes(BlockedFilter& filter, const BlockedWeights& weights, std::int64_t panels) {
  const auto [outputs, depth, block_size, bits] = filter.shape;
  const std::int64_t width = filter.width, per_word = 32 / bits, stride = weights.strides.output;
  const std::uint32_t offset = code_offset(filter.shape, weights), mask = (1U << bits) - 1;
  filter.words = allocate_streamed(panels * filter.words_per_column * width * 4);
  for (std::int64_t panel = 0; panel < panels; ++panel) {
    if (weights.shares_bytes) {
      (bits == 2 ? pack_words<2> : bits == 4 ? pack_words<4> : pack_words<8>)(filter, weights, panel);
      continue;
    }
    const std::int64_t columns = std::min(width, outputs - panel * width);
    for (std::int64_t step = 0; step < depth; ++step) {
      const std::byte* from = weights.values + panel * width * stride + step * weights.strides.input;
      auto* words = reinterpret_cast<std::uint32_t*>(filter.words.get()) +
                    (panel * filter.words_per_column + step / per_word) * width;
      const auto shift = static_cast<int>(step % 4 * 8 + step % per_word / 4 * bits);
      for (std::int64_t column = 0; column < columns; ++column)
        words[column] |= ((static_cast<std::uint32_t>(from[column * stride]) + offset) & mask) << shift;
    }
  }
}

void pack_params(BlockedFilter& filter, const BlockedWeights& weights, std::int64_t panels) {
  const std::int64_t blocks = filter.shape.blocks(), width = filter.width;
  const auto offset = static_cast<float>(code_offset(filter.shape, weights));
  const float first = weights.zero_points[0] + offset;
  filter.scales.resize(panels * blocks * width);
  filter.zero_points.resize(filter.scales.size(), first);
  for (std::int64_t output = 0; output < filter.shape.outputs; ++output) {
    const std::int64_t start = output / width * blocks * width + output % width;
    for (std::int64_t block = 0; block < blocks; ++block) {
      const std::int64_t from = output * weights.block_strides.output + block * weights.block_strides.input;
      filter.scales[start + block * width] = weights.scales[from];
      filter.zero_points[start + block * width] = weights.zero_points[from] + offset;
    }
  }
  if (std::ranges::all_of(filter.zero_points, [=](float value) { return value == first; }))
    filter.zero_points = std::vector(width, first);
  const auto is_code = [](float value) { return value >= 0 && value <= 255 && value == std::floor(value); };
  if (filter.integer_input && std::ranges::all_of(filter.zero_points, is_code))
    filter.zero_codes.assign(filter.zero_points.begin(), filter.zero_points.end());
}

/// The steps from `first` on, which lie in one block and start a word.
CodeBlock codes_of(const BlockedFilter& filter, std::int64_t panel, std::int64_t block, std::int64_t first,
                   std::int64_t steps) {
  const std::int64_t params = (panel * filter.shape.blocks() + block) * filter.width;
  const std::int64_t word = panel * filter.words_per_column + first * filter.shape.bits / 32;
  return {.words = reinterpret_cast<const std::uint32_t*>(filter.words.get()) + word * filter.width,
          .bits = filter.shape.bits,
          .steps = static_cast<int>(steps),
          .columns = filter.width,
          .scales = &filter.scales[params],
          .zero_points = &filter.zero_points[std::ssize(filter.zero_points) == filter.width ? 0 : params]};
}

/// Some rows by one panel. Its products are added to `totals`, in rows of kSumsStride.
struct Task {
  std::int64_t panel;
  std::int64_t first_row;
  int rows;
  float* totals;
};

/// Calls `visit(codes, first step)` for the parts of a panel's steps from `begin` up to `end`, block by block.
template <class Visit>
void for_each_block(const BlockedFilter& filter, std::int64_t panel, std::int64_t begin, std::int64_t end,
                    Visit visit) {
  const std::int64_t size = filter.shape.block_size;
  for (std::int64_t block = begin / size; begin < end; ++block) {
    const std::int64_t steps = std::min(end - begin, size - (begin - block * size));
    visit(codes_of(filter, panel, block, begin, steps), begin);
    begin += steps;
  }
}

void add_float_products(const Context& context, const BlockedFilter& filter, const float* input, const Task& task) {
  const CodeKernels& microkernels = context.vectors().codes;
  const std::int64_t depth = filter.shape.depth;
  input += task.first_row * depth;
  if (task.rows == 1) {
    return for_each_block(filter, task.panel, 0, depth, [&](const CodeBlock& codes, std::int64_t step) {
      microkernels.multiply_row(codes, input + step, task.totals);
    });
  }
  const TileKernel& tile = context.vectors().float_dense;
  const std::byte* rows[kFloatRows];
  for (int row = 0; row < task.rows; ++row) rows[row] = reinterpret_cast<const std::byte*>(input + row * depth);
  alignas(64) float weights[kCodeSliceSteps * kSumsStride];
  auto* const totals = reinterpret_cast<std::byte*>(task.totals);
  for (std::int64_t first = 0; first < depth; first += kCodeSliceSteps) {
    const Span span{first * kStepBytes, static_cast<int>(std::min(kCodeSliceSteps, depth - first))};
    for_each_block(filter, task.panel, first, first + span.steps, [&](const CodeBlock& codes, std::int64_t step) {
      microkernels.dequantize(codes, weights + (step - first) * filter.width);
    });
    tile.multiply({.rows = rows,
                   .row_count = task.rows,
                   .spans = &span,
                   .span_count = 1,
                   .weights = reinterpret_cast<const std::byte*>(weights),
                   .vectors = tile.max_vectors,
                   .initial = totals,
                   .initial_stride = kSumsRowBytes,
                   .sums = totals});
  }
}

/// The input as bytes, with a scale and a sum for each block of each row. All three are [block][row].
struct RoundedInput {
  std::int64_t rows;
  float* scales;
  float* sums;
  std::byte* bytes;
};

RoundedInput round_input(Context& context, const BlockedShape& shape, std::int64_t rows, const float* input) {
  const std::int64_t size = shape.block_size, blocks = shape.blocks(), count = rows * blocks;
  auto* const floats = reinterpret_cast<float*>(context.scratch(count * (2 * sizeof(float) + size)));
  const RoundedInput rounded{rows, floats, floats + count, reinterpret_cast<std::byte*>(floats + 2 * count)};
  context.parallel_for(rows, shape.depth, [&](std::int64_t begin, std::int64_t end) {
    float short_block[BlockedShape::kLargestIntegerBlock] = {};
    for (std::int64_t row = begin; row < end; ++row) {
      for (std::int64_t block = 0, at = row; block < blocks; ++block, at += rows) {
        const float* values = input + row * shape.depth + block * size;
        if (const std::int64_t left = shape.depth - block * size; left < size) {
          std::copy_n(values, left, short_block);
          values = short_block;
        }
        context.vectors().codes.quantize_block(values, static_cast<int>(size), rounded.bytes + at * size,
                                               rounded.scales + at, rounded.sums + at);
      }
    }
  });
  return rounded;
}

void add_integer_products(const Context& context, const BlockedFilter& filter, const RoundedInput& input,
                          const Task& task) {
  const CodeKernels& microkernels = context.vectors().codes;
  const TileKernel& tile = context.isa().tiles->dense;
  const std::int64_t size = filter.shape.block_size, blocks = filter.shape.blocks();
  const bool split = tile.saturates && filter.shape.bits == 8;
  const Span span{0, static_cast<int>(size / kStepBytes)}, spans[] = {span, span};
  const std::byte* rows[kIntegerRows];
  for (int row = 0; row < task.rows; ++row) rows[row] = input.bytes + (task.first_row + row) * size;
  alignas(64) std::byte weights[2 * BlockedShape::kLargestIntegerBlock * kSumsStride];
  alignas(64) std::int32_t initial[kSumsStride], sums[kIntegerRows * kSumsStride];
  for (std::int64_t block = 0; block < blocks; ++block) {
    const CodeBlock codes = codes_of(filter, task.panel, block, block * size, size);
    microkernels.widen(codes, split, weights, initial);
    tile.multiply({.rows = rows,
                   .row_count = task.rows,
                   .input_offset = block * input.rows * size,
                   .spans = spans,
                   .span_count = split ? 2 : 1,
                   .weights = weights,
                   .vectors = tile.max_vectors,
                   .initial = reinterpret_cast<const std::byte*>(initial),
                   .sums = reinterpret_cast<std::byte*>(sums)});
    const std::int64_t at = block * input.rows + task.first_row;
    microkernels.add_sums(codes, {sums, task.rows, input.scales + at, input.sums + at, task.totals});
  }
}

bool has_row_kernel(const Context& context, const BlockedFilter& filter) {
  return context.isa().tiles->multiply_codes && !filter.zero_codes.empty();
}

/// A single row, at the speed of the memory that holds the weights.
void multiply_single_row(Context& context, const float* input, const BlockedFilter& filter, std::span<const float> bias,
                         float* output) {
  const BlockedShape& shape = filter.shape;
  const RoundedInput rounded = round_input(context, shape, 1, input);
  const std::int64_t width = filter.width, blocks = shape.blocks();
  for (std::byte& value : std::span(rounded.bytes, blocks * shape.block_size)) value ^= std::byte{0x80};
  const std::int64_t zero_stride = std::ssize(filter.zero_codes) == width ? 0 : width;
  context.parallel_for(
      divide_up(shape.outputs, width), shape.depth * width / 4, [&](std::int64_t begin, std::int64_t end) {
        for (std::int64_t panel = begin; panel < end; ++panel) {
          const std::int64_t columns = std::min(width, shape.outputs - panel * width);
          float totals[kSumsStride] = {};
          if (!bias.empty()) std::copy_n(&bias[panel * width], columns, totals);
          const CodeBlock codes = codes_of(filter, panel, 0, 0, shape.block_size);
          context.isa().tiles->multiply_codes({codes.words, shape.bits, codes.steps, static_cast<int>(blocks),
                                               codes.scales, &filter.zero_codes[panel * blocks * zero_stride],
                                               zero_stride, rounded.bytes, rounded.scales, rounded.sums, totals});
          std::copy_n(totals, columns, output + panel * width);
        }
      });
}

}  // namespace

BlockedFilter pack_blocked(const Isa& isa, const BlockedShape& shape, const BlockedWeights& weights,
                           bool integer_input) {
  ensure(shape.outputs > 0 && shape.depth > 0 && shape.can_be_packed(), "the blocks can be packed");
  ensure(!integer_input || shape.allows_integer_input(), "the blocks suit the integer tiles");
  const TileKernel& tile = integer_input ? isa.tiles->dense : isa.vectors->float_dense;
  const std::int64_t steps = integer_input ? shape.blocks() * shape.block_size : shape.depth;
  BlockedFilter filter{shape, integer_input, tile.lanes * tile.max_vectors, divide_up(steps, 32 / shape.bits)};
  const std::int64_t panels = divide_up(shape.outputs, filter.width);
  pack_codes(filter, weights, panels);
  pack_params(filter, weights, panels);
  return filter;
}

void multiply(Context& context, std::int64_t rows, const float* input, const BlockedFilter& filter,
              std::span<const float> bias, float* output) {
  if (rows == 0) return;
  if (rows == 1 && has_row_kernel(context, filter)) return multiply_single_row(context, input, filter, bias, output);
  const std::int64_t outputs = filter.shape.outputs, width = filter.width, panels = divide_up(outputs, width);
  const std::int64_t groups = divide_up(rows, filter.integer_input ? kIntegerRows : kFloatRows);
  const RoundedInput rounded = filter.integer_input ? round_input(context, filter.shape, rows, input) : RoundedInput{};
  context.parallel_for(
      groups * panels, (rows / groups + 4) * filter.shape.depth, [&](std::int64_t begin, std::int64_t end) {
        alignas(64) float totals[kFloatRows * kSumsStride];
        for (std::int64_t index = begin; index < end; ++index) {
          const std::int64_t group = index / panels, panel = index % panels, first_row = rows * group / groups;
          const Task task{panel, first_row, static_cast<int>(rows * (group + 1) / groups - first_row), totals};
          const std::int64_t first_column = panel * width, columns = std::min(width, outputs - first_column);
          float start[kSumsStride] = {};
          if (!bias.empty()) std::copy_n(&bias[first_column], columns, start);
          for (std::int64_t row = 0; row < task.rows; ++row) std::ranges::copy(start, totals + row * kSumsStride);
          filter.integer_input ? add_integer_products(context, filter, rounded, task)
                               : add_float_products(context, filter, input, task);
          context.vectors().clamp_sums(
              {reinterpret_cast<const std::byte*>(totals), task.rows, static_cast<int>(columns),
               reinterpret_cast<std::byte*>(output + first_row * outputs + first_column), outputs * 4},
              -INFINITY, INFINITY);
        }
      });
}

}  // namespace qfuse::kernels
