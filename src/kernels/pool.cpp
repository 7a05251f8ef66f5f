#include "kernels/pool.h"

#include <bit>
#include <limits>

#include "core/error.h"
#include "core/shape.h"

namespace qfuse::kernels {
namespace {

/// Calls `microkernel(block, first output pixel)` for each block of windows.
template <class Element>
void for_each_block(Context& context, const Pooling& pooling, const Element* input, std::uint32_t fill, Element* output,
                    FunctionRef<void(const PoolBlock&, std::int64_t)> microkernel) {
  const std::int64_t pixels = pooling.window.output_pixels(),
                     pixel_bytes = pooling.channels * std::int64_t{sizeof(Element)};
  if (pixels == 0 || pixel_bytes == 0) return;
  const PaddedImage image(
      context, pooling.window,
      {.pixels = reinterpret_cast<const std::byte*>(input), .pixel_bytes = pixel_bytes, .fill = fill});
  const std::vector<std::ptrdiff_t> taps = image.tap_offsets();
  context.parallel_for(
      pixels, std::ssize(taps) * divide_up(pixel_bytes, 32), [&](std::int64_t begin, std::int64_t end) {
        const std::byte* rows[kMaxBlockRows];
        for (std::int64_t first = begin; first < end; first += kMaxBlockRows) {
          const auto count = static_cast<int>(std::min<std::int64_t>(kMaxBlockRows, end - first));
          image.locate(first, count, rows);
          microkernel({rows, count, taps.data(), taps.size(), static_cast<std::size_t>(pooling.channels),
                       reinterpret_cast<std::byte*>(output) + first * pixel_bytes, image.end()},
                      first);
        }
      });
}

/// The taps of one output position that lie inside the image, from the first up to the second.
std::pair<std::int64_t, std::int64_t> taps_inside(const WindowAxis& axis, std::int64_t position) {
  const std::int64_t start = position * axis.stride - axis.pad_begin;
  return {std::max<std::int64_t>(-start, 0), std::min(axis.kernel, axis.input - start)};
}

/// A maximum can leave the padding out, so planes need no padded copy. False for other images.
bool pool_unpadded(const Context& context, const Pooling& pooling, const std::byte* input, std::int64_t pixel_bytes,
                   std::byte* output, FunctionRef<void(const PoolBlock&)> microkernel) {
  constexpr std::int64_t kMostTaps = 256;
  const Window& window = pooling.window;
  const auto suits = [](const WindowAxis& axis) {
    return axis.dilation == 1 && axis.input > 0 && axis.pad_begin < axis.kernel &&
           (axis.output - 1) * axis.stride - axis.pad_begin < axis.input;
  };
  if (window.axes.size() != 2 || !std::ranges::all_of(window.axes, suits) || window.taps() > kMostTaps) {
    return false;
  }
  const WindowAxis &down = window.axes[0], &across = window.axes[1];
  const std::int64_t cost = across.output * window.taps() * divide_up(pixel_bytes, 32);
  context.parallel_for(window.batch * down.output, cost, [&](std::int64_t begin, std::int64_t end) {
    const std::byte* rows[kMaxBlockRows];
    std::ptrdiff_t taps[kMostTaps];
    for (std::int64_t line = begin; line < end; ++line) {
      const auto [top, bottom] = taps_inside(down, line % down.output);
      const std::int64_t y = line / down.output * down.input + line % down.output * down.stride - down.pad_begin + top;
      for (std::int64_t x = 0; x < across.output;) {
        const auto columns = taps_inside(across, x);
        PoolBlock block{rows,
                        0,
                        taps,
                        0,
                        static_cast<std::size_t>(pooling.channels),
                        output + (line * across.output + x) * pixel_bytes,
                        input + window.batch * down.input * across.input * pixel_bytes};
        for (std::int64_t row = 0; row < bottom - top; ++row) {
          for (std::int64_t column = 0; column < columns.second - columns.first; ++column)
            taps[block.tap_count++] = (row * across.input + column) * pixel_bytes;
        }
        for (; x < across.output && block.row_count < kMaxBlockRows && taps_inside(across, x) == columns; ++x) {
          rows[block.row_count++] =
              input + (y * across.input + x * across.stride - across.pad_begin + columns.first) * pixel_bytes;
        }
        microkernel(block);
      }
    }
  });
  return true;
}

/// Pools whose one window is the whole image read it in the order of its memory. False for any other.
bool pool_whole_images(const Context& context, const Pooling& pooling, const float* input, bool takes_maximum,
                       float* output) {
  const auto covers = [](const WindowAxis& axis) {
    return axis.kernel == axis.input && axis.dilation == 1 && axis.pad_begin == 0 && axis.output == 1;
  };
  if (!std::ranges::all_of(pooling.window.axes, covers)) return false;
  const std::int64_t pixels = pooling.window.taps(), channels = pooling.channels;
  const std::int64_t panels = divide_up(channels, kSumsStride);
  context.parallel_for(pooling.window.batch * panels, pixels * 4, [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t task = begin; task < end; ++task) {
      const std::int64_t image = task / panels, first = task % panels * kSumsStride;
      context.vectors().images.fold_columns(
          {input + image * pixels * channels + first, channels, pixels,
           static_cast<std::size_t>(std::min<std::int64_t>(kSumsStride, channels - first)), takes_maximum,
           1 / static_cast<float>(pixels), output + image * channels + first});
    }
  });
  return true;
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
  if (pool_whole_images(context, pooling, input, /*takes_maximum=*/true, output)) return;
  if (pool_unpadded(context, pooling, reinterpret_cast<const std::byte*>(input), pooling.channels * 4,
                    reinterpret_cast<std::byte*>(output),
                    [&](const PoolBlock& block) { context.vectors().max_pool_floats(block); })) {
    return;
  }
  for_each_block(context, pooling, input, std::bit_cast<std::uint32_t>(-std::numeric_limits<float>::infinity()), output,
                 [&](const PoolBlock& block, std::int64_t) { context.vectors().max_pool_floats(block); });
}

void max_pool(Context& context, const Pooling& pooling, const std::byte* input, bool is_signed, std::byte* output) {
  const auto microkernel = [&](const PoolBlock& block) { context.vectors().max_pool_bytes(block, is_signed); };
  if (pool_unpadded(context, pooling, input, pooling.channels, output, microkernel)) return;
  for_each_block(context, pooling, input, is_signed ? 0x80808080 : 0, output,
                 [&](const PoolBlock& block, std::int64_t) { microkernel(block); });
}

void average_pool(Context& context, const Pooling& pooling, const float* input, float* output) {
  if (pool_whole_images(context, pooling, input, /*takes_maximum=*/false, output)) return;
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
