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

/// The rows of one task. Dequantizing is repaid by many.
constexpr std::int64_t kFloatRows = 256;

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
void spread_all(std::span<std::uint32_t> words) {
  for (std::uint32_t& word : words) word = spread_codes<Bits>(word);
}

void pack_codes(BlockedFilter& filter, const BlockedWeights& weights, std::int64_t panels) {
  const auto [outputs, depth, block_size, bits] = filter.shape;
  const std::int64_t width = filter.width, per_word = 32 / bits, stride = weights.strides.output;
  const std::uint32_t offset = code_offset(filter.shape, weights), mask = (1U << bits) - 1;
  filter.words = allocate_streamed(panels * filter.words_per_column * width * 4);
  for (std::int64_t panel = 0; panel < panels; ++panel) {
    if (weights.shares_bytes) {
      const std::int64_t size = filter.words_per_column * width;
      pack_words(filter.shape, weights, panel * width, width,
                 std::span(reinterpret_cast<std::uint32_t*>(filter.words.get()) + panel * size, size));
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

}  // namespace

void pack_words(const BlockedShape& shape, const BlockedWeights& weights, std::int64_t first_column, std::int64_t width,
                std::span<std::uint32_t> words) {
  const std::int64_t columns = std::min(width, shape.outputs - first_column), stride = weights.strides.output;
  const std::int64_t count = std::ssize(words) / width, whole = std::min(count, stride / 4);
  for (std::int64_t column = 0; column < columns; ++column) {
    const std::byte* from = weights.values + (first_column + column) * stride;
    for (std::int64_t word = 0; word < whole; ++word) std::memcpy(&words[word * width + column], from + 4 * word, 4);
    if (whole < count) std::memcpy(&words[whole * width + column], from + 4 * whole, stride % 4);
  }
  if (shape.bits < 8) (shape.bits == 2 ? spread_all<2> : spread_all<4>)(words);
}

BlockedFilter pack_blocked(const Isa& isa, const BlockedShape& shape, const BlockedWeights& weights) {
  ensure(shape.outputs > 0 && shape.depth > 0 && shape.can_be_packed(), "the blocks can be packed");
  const TileKernel& tile = isa.vectors->float_dense;
  BlockedFilter filter{shape, tile.lanes * tile.max_vectors, divide_up(shape.depth, 32 / shape.bits)};
  const std::int64_t panels = divide_up(shape.outputs, filter.width);
  pack_codes(filter, weights, panels);
  pack_params(filter, weights, panels);
  return filter;
}

void multiply(Context& context, std::int64_t rows, const float* input, const BlockedFilter& filter,
              std::span<const float> bias, float* output) {
  if (rows == 0) return;
  const std::int64_t outputs = filter.shape.outputs, width = filter.width, panels = divide_up(outputs, width);
  const std::int64_t groups = divide_up(rows, kFloatRows);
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
          add_float_products(context, filter, input, task);
          context.vectors().clamp_sums(
              {reinterpret_cast<const std::byte*>(totals), task.rows, static_cast<int>(columns),
               reinterpret_cast<std::byte*>(output + first_row * outputs + first_column), outputs * 4},
              -INFINITY, INFINITY);
        }
      });
}

}  // namespace qfuse::kernels
