#include "kernels/pool.h"

#include <bit>
#include <limits>

#include "core/error.h"
#include "core/shape.h"

namespace qfuse::kernels {
namespace {

/// Calls `leaf(block, first output pixel)` for each block of windows.
template <class Element>
void for_each_block(Context& context, const Pooling& pooling, const Element* input, std::uint32_t fill, Element* output,
                    FunctionRef<void(const PoolBlock&, std::int64_t)> leaf) {
  const std::int64_t pixels = pooling.window.output_pixels(),
                     pixel_bytes = pooling.channels * std::int64_t{sizeof(Element)};
  if (pixels == 0 || pixel_bytes == 0) return;
  const PaddedImage image(context, pooling.window,
                          {.pixels = reinterpret_cast<const std::byte*>(input),
                           .pixel_bytes = pixel_bytes,
                           .fill = fill,
                           .overread = pixel_bytes % kOverreadBytes != 0});
  const std::vector<std::ptrdiff_t> taps = image.tap_offsets();
  context.parallel_for(pixels, std::ssize(taps) * divide_up(pixel_bytes, 32),
                       [&](std::int64_t begin, std::int64_t end) {
                         const std::byte* rows[kMaxBlockRows];
                         for (std::int64_t first = begin; first < end; first += kMaxBlockRows) {
                           const auto count = static_cast<int>(std::min<std::int64_t>(kMaxBlockRows, end - first));
                           image.locate(first, count, rows);
                           leaf({rows, count, taps.data(), taps.size(), static_cast<std::size_t>(pooling.channels),
                                 reinterpret_cast<std::byte*>(output) + first * pixel_bytes},
                                first);
                         }
                       });
}

std::int64_t counted_taps(const Pooling& pooling, std::int64_t pixel) {
  std::int64_t count = 1;
  for (auto axis = pooling.window.axes.rbegin(); axis != pooling.window.axes.rend(); pixel /= axis->output, ++axis) {
    const std::int64_t start = pixel % axis->output * axis->stride - axis->pad_begin;
    const auto taps_before = [&](std::int64_t position) {
      return std::min(axis->kernel, divide_up(std::max<std::int64_t>(position - start, 0), axis->dilation));
    };
    count *=
        pooling.count_padding ? taps_before(axis->input + axis->pad_end) : taps_before(axis->input) - taps_before(0);
  }
  return count;
}

std::array<float, kMaxBlockRows> multipliers(const Pooling& pooling, std::int64_t first, int count, float input_scale,
                                             float output_scale) {
  std::array<float, kMaxBlockRows> result{};
  for (int row = 0; row < count; ++row) {
    const std::int64_t divisor = std::max<std::int64_t>(counted_taps(pooling, first + row), 1);
    result[row] = input_scale / (output_scale * static_cast<float>(divisor));
  }
  return result;
}

}  // namespace

void max_pool(Context& context, const Pooling& pooling, const float* input, float* output) {
  for_each_block(context, pooling, input, std::bit_cast<std::uint32_t>(-std::numeric_limits<float>::infinity()), output,
                 [&](const PoolBlock& block, std::int64_t) { context.vectors().max_pool_floats(block); });
}

void max_pool(Context& context, const Pooling& pooling, const std::byte* input, bool is_signed, std::byte* output) {
  for_each_block(context, pooling, input, is_signed ? 0x80808080 : 0, output,
                 [&](const PoolBlock& block, std::int64_t) { context.vectors().max_pool_bytes(block, is_signed); });
}

void average_pool(Context& context, const Pooling& pooling, const float* input, float* output) {
  for_each_block(context, pooling, input, 0, output, [&](const PoolBlock& block, std::int64_t first) {
    context.vectors().average_pool_floats(block, multipliers(pooling, first, block.row_count, 1, 1).data());
  });
}

void average_pool(Context& context, const Pooling& pooling, const ByteInput& input, const ByteOutput& output) {
  const std::int64_t taps = pooling.window.taps();
  if (taps > std::numeric_limits<std::int32_t>::max() / 255) {
    fail_unsupported("a window of {} values could overflow its 32-bit sum", taps);
  }
  const ByteParams from = input.params;
  const std::uint32_t fill = (from.zero_point & 0xff) * 0x01010101U;
  for_each_block(context, pooling, input.values, fill, output.values, [&](const PoolBlock& block, std::int64_t first) {
    context.vectors().average_pool_bytes(
        block, from.is_signed, static_cast<std::int32_t>(-taps * from.zero_point),
        multipliers(pooling, first, block.row_count, from.scale, output.params.scale).data(), output.params.rounding());
  });
}

}  // namespace qfuse::kernels
