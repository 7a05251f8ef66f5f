#include "kernels/rounded.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <numeric>

#include "core/error.h"
#include "core/shape.h"
#include "kernels/arena.h"

namespace qfuse::kernels {
namespace {

constexpr std::int64_t kSliceSteps = RoundedSlice::kSteps, kSmallestBlock = kSliceSteps / RoundedSlice::kMostBlocks;

/// The rows of one task. Widening the codes is repaid by many.
constexpr std::int64_t kRoundedRows = 256;

/// More floats than this, as the logits of a prompt are, outgrow any cache before they are read.
constexpr std::int64_t kMostCachedResults = std::int64_t{4} << 20;

constexpr std::uint32_t in_each_byte(int bits) { return ((1U << bits) - 1) * 0x01010101; }

int bits_in_use(const BlockedShape& shape, const BlockedWeights& weights) {
  const std::byte* const end = weights.values + shape.outputs * weights.strides.output;
  auto set = std::to_integer<unsigned>(std::reduce(weights.values, end, std::byte{}, std::bit_or()));
  for (int shift = 4; shift >= shape.bits; shift /= 2) set = (set | set >> shift) & ((1U << shift) - 1);
  const int bits = std::max(2, static_cast<int>(std::bit_width(set)));
  return shape.block_size == kSmallestBlock ? static_cast<int>(round_up(bits, 2)) : bits;
}

/// Moves one block's codes from fields of `stored` bits into zeroed ones of the filter's.
void narrow_words(const RoundedFilter& filter, const std::uint32_t* from, int stored, std::uint32_t* to) {
  const std::int64_t width = filter.width;
  const int bits = filter.shape.bits;
  if (bits == stored) return void(std::copy_n(from, filter.shape.block_size * bits / 32 * width, to));
  for (int quad = 0; quad < filter.shape.block_size / kStepBytes; ++quad) {
    const std::uint32_t* const source = from + quad * stored / 8 * width;
    std::uint32_t* const target = to + quad * bits / 8 * width;
    const int down = quad * stored % 8, up = quad * bits % 8, here = std::min(bits, 8 - up);
    for (std::int64_t i = 0; i < width; ++i) target[i] |= (source[i] >> down & in_each_byte(here)) << up;
    for (std::int64_t i = 0; here < bits && i < width; ++i)
      target[width + i] = source[i] >> (down + here) & in_each_byte(bits - here);
  }
}

void pack_parameters(const RoundedFilter& filter, const BlockedWeights& weights, std::int64_t first_column,
                     std::int64_t block, std::byte* to) {
  const std::int64_t width = filter.width, half = width / 2;
  std::byte* const zero_points = to + filter.parameter_bytes() - width;
  for (std::int64_t i = 0; i < std::min(width, filter.shape.outputs - first_column); ++i) {
    const std::int64_t from = (first_column + i) * weights.block_strides.output + block * weights.block_strides.input;
    const auto upper = static_cast<std::uint16_t>(std::bit_cast<std::uint32_t>(weights.scales[from]) >> 16);
    filter.short_scales ? std::memcpy(to + (i < half ? 4 * i : 4 * (i - half) + 2), &upper, 2)
                        : std::memcpy(to + 4 * i, &weights.scales[from], 4);
    if (filter.shared_zero_points.empty()) zero_points[i] = static_cast<std::byte>(weights.zero_points[from]);
  }
}

CodePanel panel_of(const RoundedFilter& filter, std::int64_t panel) {
  const std::int64_t blocks = filter.shape.blocks(), stride = filter.block_bytes();
  const std::byte *start = filter.panels.get() + panel * blocks * stride, *words = start + filter.parameter_bytes();
  const bool shares = !filter.shared_zero_points.empty();
  return {.scales = start,
          .zero_points = shares ? filter.shared_zero_points.data() : words - filter.width,
          .words = words,
          .stride = stride,
          .zero_point_stride = shares ? 0 : stride,
          .short_scales = filter.short_scales,
          .bits = filter.shape.bits,
          .block_size = static_cast<int>(filter.shape.block_size),
          .blocks = static_cast<int>(blocks)};
}

/// The input as [block size][slice][row], for each size that a layer has.
class RoundedInput {
 public:
  RoundedInput(Context& context, std::int64_t rows, const float* input, std::span<const RoundedLayer> layers)
      : slices_(rows * divide_up(layers[0].filter->shape.depth, kSliceSteps)) {
    for (const RoundedLayer& layer : layers) sizes_ |= layer.filter->shape.block_size;
    start_ = reinterpret_cast<RoundedSlice*>(context.scratch(std::popcount(sizes_) * slices_ * sizeof(RoundedSlice)));
    const std::int64_t depth = layers[0].filter->shape.depth;
    context.parallel_for(rows, depth, [&](std::int64_t begin, std::int64_t end) {
      for (std::int64_t row = begin; row < end; ++row) {
        for (std::int64_t first = 0; first < depth; first += kSliceSteps)
          round(context, input + row * depth + first, depth - first, first / kSliceSteps * rows + row);
      }
    });
  }

  RoundedSlice* in_blocks_of(std::uint64_t size) const { return start_ + std::popcount(sizes_ & (size - 1)) * slices_; }

 private:
  void round(const Context& context, const float* values, std::int64_t left, std::int64_t slice) const {
    float padded[kSliceSteps];
    if (left < kSliceSteps && left % static_cast<std::int64_t>(std::bit_floor(sizes_)) != 0) {
      std::fill(std::copy_n(values, left, padded), std::end(padded), 0.0F);
      values = padded;
    }
    for (int size = kSmallestBlock; size <= kSliceSteps; size *= 2) {
      if ((sizes_ & size) == 0) continue;
      const auto blocks = static_cast<int>(divide_up(std::min(left, kSliceSteps), size));
      context.vectors().codes.round_blocks(values, size, blocks, in_blocks_of(size)[slice]);
    }
  }

  std::int64_t slices_;
  std::uint64_t sizes_ = 0;  // a bit for each
  RoundedSlice* start_;
};

void multiply_panel(const Context& context, const RoundedLayer& layer, std::int64_t panel, RoundedProduct product,
                    std::int64_t first_row) {
  const std::int64_t width = layer.filter->width, first = panel * width;
  const std::int64_t columns = std::min(width, layer.filter->shape.outputs - first);
  float start[kSumsStride] = {};
  if (!layer.bias.empty()) std::copy_n(&layer.bias[first], columns, start);
  product.start = start;
  product.codes = panel_of(*layer.filter, panel);
  context.isa().tiles->rounded.multiply(product);
  const auto* const totals = reinterpret_cast<const std::byte*>(product.totals);
  if (!layer.chain.empty()) {
    return context.vectors().run_chain({layer.chain.data(), static_cast<int>(layer.chain.size()), first_row, first,
                                        product.rows, columns, layer.output, layer.output_stride, totals});
  }
  std::byte* const output = layer.output + (first_row * layer.output_stride + first) * 4;
  if (product.slice_stride * layer.output_stride > kMostCachedResults) {
    return context.vectors().rows.stream(product.totals, kSumsStride, reinterpret_cast<float*>(output),
                                         layer.output_stride, columns, product.rows);
  }
  context.vectors().clamp_sums({totals, product.rows, static_cast<int>(columns), output, layer.output_stride * 4},
                               -INFINITY, INFINITY);
}

}  // namespace

bool allows_rounded_input(const BlockedShape& shape) {
  return shape.block_size >= kSmallestBlock && shape.block_size <= kSliceSteps &&
         std::has_single_bit(static_cast<std::uint64_t>(shape.block_size));
}

RoundedFilter pack_rounded(const Isa& isa, const BlockedShape& shape, const BlockedWeights& weights) {
  ensure(shape.outputs > 0 && shape.depth > 0 && allows_rounded_input(shape) && weights.shares_bytes,
         "the blocks suit the integer kernels");
  const std::int64_t blocks = shape.blocks(), count = shape.outputs * blocks;
  RoundedFilter filter{shape, isa.tiles->rounded.width};
  filter.shape.bits = bits_in_use(shape, weights);
  filter.short_scales = std::all_of(weights.scales, weights.scales + count,
                                    [](float scale) { return std::bit_cast<std::uint32_t>(scale) << 16 == 0; });
  if (std::count(weights.zero_points, weights.zero_points + count, weights.zero_points[0]) == count)
    filter.shared_zero_points.assign(filter.width, static_cast<std::byte>(weights.zero_points[0]));

  const std::int64_t width = filter.width, block_words = shape.block_size * shape.bits / 32 * width;
  filter.panels = allocate_streamed(divide_up(shape.outputs, width) * blocks * filter.block_bytes());
  std::vector<std::uint32_t> words;
  std::byte* to = filter.panels.get();
  for (std::int64_t first = 0; first < shape.outputs; first += width) {
    words.assign(blocks * block_words, 0);
    pack_words(shape, weights, first, width, words);
    for (std::int64_t block = 0; block < blocks; ++block, to += filter.block_bytes()) {
      pack_parameters(filter, weights, first, block, to);
      narrow_words(filter, &words[block * block_words], shape.bits,
                   reinterpret_cast<std::uint32_t*>(to + filter.parameter_bytes()));
    }
  }
  return filter;
}

void multiply(Context& context, std::int64_t rows, const float* input, std::span<const RoundedLayer> layers) {
  if (rows == 0) return;
  const RoundedInput rounded(context, rows, input, layers);
  const std::int64_t width = layers[0].filter->width, groups = divide_up(rows, kRoundedRows);
  const auto panels_of = [&](const RoundedLayer& layer) { return divide_up(layer.filter->shape.outputs, width); };
  const std::int64_t panels =
      std::transform_reduce(layers.begin(), layers.end(), std::int64_t{0}, std::plus(), panels_of);
  const std::int64_t cost = (rows / groups + 16) * layers[0].filter->shape.depth;
  context.parallel_for(groups * panels, cost, [&](std::int64_t begin, std::int64_t end) {
    alignas(64) float totals[kRoundedRows * kSumsStride];
    for (std::int64_t index = begin; index < end; ++index) {
      const std::int64_t group = index / panels, first_row = rows * group / groups;
      std::int64_t panel = index % panels;
      auto layer = layers.begin();
      for (; panel >= panels_of(*layer); ++layer) panel -= panels_of(*layer);
      multiply_panel(context, *layer, panel,
                     {.input = rounded.in_blocks_of(layer->filter->shape.block_size) + first_row,
                      .slice_stride = rows,
                      .rows = static_cast<int>(rows * (group + 1) / groups - first_row),
                      .totals = totals},
                     first_row);
    }
    if (rows > 1) context.vectors().rows.end_streams();
  });
}

}  // namespace qfuse::kernels
