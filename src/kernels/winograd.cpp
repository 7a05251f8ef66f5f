#include "kernels/winograd.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdlib>
#include <functional>

#include "core/shape.h"
#include "kernels/arena.h"

namespace qfuse::kernels {
namespace {

constexpr std::int64_t kPatch = 6, kPositions = kPatch * kPatch, kOutputs = 4;

/// Weights up to this size stay in the L2 cache. Fewer patches go together then, so that their products do too.
constexpr std::size_t kResidentBytes = std::size_t{512} * 1024;
constexpr std::int64_t kFewPatches = 18, kManyPatches = 54;

template <class T>
std::array<T, kPatch> spread_weights(T a, T b, T c) {
  return {6 * a, -4 * (a + b + c), -4 * (a - b + c), a + 2 * b + 4 * c, a - 2 * b + 4 * c, 6 * c};
}

bool stays_exact(const FilterShape& shape, const ByteWeights& weights) {
  for (std::int64_t channel = 0; channel < shape.outputs; ++channel) {
    std::int64_t positive = 0, negative = 0;
    for (std::int64_t input = 0; input < shape.inputs; ++input) {
      for (std::int64_t tap = 0; tap < shape.taps; ++tap) {
        const int weight = weights.centred(channel, input, tap);
        if (std::abs(weight) * 144 > INT16_MAX) return false;
        positive += std::max(weight, 0);
        negative += std::max(-weight, 0);
      }
    }
    if (255 * std::max(positive, negative) >= 1 << 25) return false;
  }
  return true;
}

/// `weight(channel, input, tap)` gives a number, which is stored as an `Element`.
template <class Element, class Weight>
void fill_panel(const WinogradFilter& filter, const PackedFilter::Panel& panel, std::int64_t inputs, Weight weight) {
  constexpr std::int64_t kPerStep = kStepBytes / sizeof(Element);
  const std::int64_t step_size = kPerStep * panel.vectors * filter.microkernels.tile.lanes;
  auto* const out = reinterpret_cast<Element*>(filter.weights.get() + panel.weight_offset);
  for (std::int64_t step = 0; step < filter.steps; ++step) {
    // Gathered first, so that the transform is vectorized.
    decltype(weight(0, 0, 0)) g[9][kPerStep * kSumsStride] = {};
    for (std::int64_t at = 0; at < kPerStep * panel.columns; ++at) {
      const std::int64_t input = kPerStep * step + at % kPerStep;
      for (int tap = 0; tap < 9 && input < inputs; ++tap)
        g[tap][at] = weight(panel.first_channel + at / kPerStep, input, tap);
    }
    // The positions lie a power of two apart, and would evict each other.
    Element staged[kPositions][kPerStep * kSumsStride];
    for (std::int64_t at = 0; at < step_size; ++at) {
      const std::array lines{spread_weights(g[0][at], g[1][at], g[2][at]), spread_weights(g[3][at], g[4][at], g[5][at]),
                             spread_weights(g[6][at], g[7][at], g[8][at])};
#pragma GCC unroll 6
      for (std::int64_t x = 0; x < kPatch; ++x) {
        const std::array column = spread_weights(lines[0][x], lines[1][x], lines[2][x]);
#pragma GCC unroll 6
        for (std::int64_t y = 0; y < kPatch; ++y) staged[y * kPatch + x][at] = static_cast<Element>(column[y]);
      }
    }
    for (std::int64_t position = 0; position < kPositions; ++position)
      std::copy_n(staged[position], step_size, out + (position * filter.steps + step) * step_size);
  }
}

std::shared_ptr<WinogradFilter> empty_winograd(const WinogradKernels& microkernels, std::int64_t steps,
                                               std::int64_t outputs) {
  WinogradFilter filter{microkernels, steps, even_panels(microkernels.tile, outputs)};
  for (PackedFilter::Panel& panel : filter.panels) {
    panel.weight_offset = filter.weight_bytes;
    filter.weight_bytes += kPositions * filter.steps * panel.vectors * microkernels.tile.lanes * 4;
  }
  filter.weights = allocate_streamed(filter.weight_bytes);
  return std::make_shared<WinogradFilter>(std::move(filter));
}

Window patches_of(Window window) {
  for (WindowAxis& axis : window.axes) {
    axis.output = divide_up(axis.output, kOutputs);
    axis.kernel = kPatch;
    axis.stride = kOutputs;
  }
  return window;
}

/// One thread's memory, for a block of patches. Positions are an odd number of cache lines apart.
struct Layout {
  std::int64_t patch_bytes, input_stride, product_stride;

  Layout(const WinogradFilter& filter, std::int64_t patches)
      : patch_bytes(round_up(filter.steps * kStepBytes, 64)),
        input_stride(patches * patch_bytes | 64),
        product_stride(patches * kSumsRowBytes | 64) {}

  std::int64_t size() const { return kPositions * (input_stride + product_stride); }
};

void multiply_positions(const WinogradFilter& filter, const PackedFilter::Panel& panel, const Layout& layout,
                        TileBlock block, std::byte* products) {
  static constexpr std::byte kZeros[kSumsRowBytes] = {};
  const Span span{0, static_cast<int>(filter.steps)};
  block.spans = &span;
  block.span_count = 1;
  block.vectors = panel.vectors;
  block.initial = kZeros;
  block.weight_bytes = filter.steps * panel.vectors * filter.microkernels.tile.lanes * 4;
  for (std::int64_t position = 0; position < kPositions; ++position) {
    block.input_offset = position * layout.input_stride;
    block.weights = filter.weights.get() + panel.weight_offset + position * block.weight_bytes;
    block.sums = products + position * layout.product_stride;
    filter.microkernels.tile.multiply(block);
  }
}

/// Writes the part of a patch's 4 by 4 sums that lies inside the output.
void write_patch(const Window& window, std::int64_t patch, const PackedFilter::Panel& panel, const std::byte* sums,
                 const Results& results) {
  const std::int64_t height = window.axes[0].output, width = window.axes[1].output;
  const std::int64_t down = divide_up(height, kOutputs), across = divide_up(width, kOutputs);
  const std::int64_t left = patch % across * kOutputs, top = patch / across % down * kOutputs;
  const std::int64_t first = (patch / across / down * height + top) * width + left;
  for (std::int64_t y = 0; y < std::min(kOutputs, height - top); ++y) {
    results.write(
        sums + y * kOutputs * kSumsRowBytes,
        {first + y * width, static_cast<int>(std::min(kOutputs, width - left)), panel.first_channel, panel.columns});
  }
}

}  // namespace

bool winograd_pays(const WinogradKernels& microkernels, std::int64_t input_size, const FilterShape& shape,
                   const Window& window) {
  const auto is_plain = [](const WindowAxis& axis) {
    return axis.kernel == 3 && axis.stride == 1 && axis.dilation == 1;
  };
  if (!microkernels.transform_input || shape.groups != 1 || window.axes.size() != 2 ||
      !std::ranges::all_of(window.axes, is_plain)) {
    return false;
  }
  // In cycles, as measured on one core whose weights come from beyond its L2 cache.
  constexpr double kInputCycles = 200, kOutputCycles = 300, kBytesPerCycle = 4, kMargin = 0.9;
  const auto inputs = static_cast<double>(shape.inputs), lanes = static_cast<double>(microkernels.tile.lanes);
  const auto vectors = static_cast<double>(divide_up(shape.outputs, microkernels.tile.lanes));
  const auto patches = static_cast<double>(patches_of(window).output_pixels());
  const double input_steps = input_size == 1 ? inputs / 2 : inputs, steps = kPositions * input_steps * vectors;
  const double products = std::max(patches * steps * microkernels.step_cycles, steps * lanes * 4 / kBytesPerCycle);
  const double transforms = patches * (std::ceil(input_steps / lanes) * kInputCycles + vectors * kOutputCycles);
  const double direct =
      static_cast<double>(window.output_pixels()) * 9 * inputs * static_cast<double>(input_size) / kStepBytes * vectors;
  return products + transforms < kMargin * direct * microkernels.dense_step_cycles;
}

std::shared_ptr<const WinogradFilter> pack_winograd(const Isa& isa, const FilterShape& shape,
                                                    const ByteWeights& weights) {
  if (!stays_exact(shape, weights)) return nullptr;
  const auto filter = empty_winograd(isa.tiles->winograd, divide_up(shape.inputs, 2), shape.outputs);
  for (const PackedFilter::Panel& panel : filter->panels)
    fill_panel<std::int16_t>(*filter, panel, shape.inputs, std::bind_front(&ByteWeights::centred, &weights));
  return filter;
}

std::shared_ptr<const WinogradFilter> pack_winograd(const Context& context, const FilterShape& shape,
                                                    const float* weights, WeightStrides strides) {
  const auto filter = empty_winograd(context.vectors().float_winograd, shape.inputs, shape.outputs);
  const auto weight = [=](std::int64_t channel, std::int64_t input, std::int64_t tap) {
    return weights[channel * strides.output + input * strides.input + tap * strides.tap];
  };
  context.parallel_for(std::ssize(filter->panels), shape.inputs * kPositions * kSumsStride,
                       [&](std::int64_t begin, std::int64_t end) {
                         for (std::int64_t i = begin; i < end; ++i)
                           fill_panel<float>(*filter, filter->panels[i], shape.inputs, weight);
                       });
  return filter;
}

void convolve_winograd(Context& context, const Window& window, PaddedImage::Source source, const WinogradFilter& filter,
                       const Results& results) {
  const Window patches = patches_of(window);
  source.overread = true;
  const std::int64_t count = patches.output_pixels(), panels = std::ssize(filter.panels);
  const std::int64_t most = filter.weight_bytes <= kResidentBytes ? kFewPatches : kManyPatches;
  const std::int64_t blocks = divide_up(count, most), tasks = blocks * panels;
  const std::int64_t workers = std::min<std::int64_t>(context.threads(), tasks);
  const Layout layout(filter, divide_up(count, blocks));
  std::byte* const storage = context.scratch(workers * layout.size(), Context::Use::work);
  const PaddedImage image(context, patches, source);
  const std::ptrdiff_t line_stride = image.tap_offsets()[kPatch];
  const std::int64_t cost = count * static_cast<std::int64_t>(filter.weight_bytes) / 64 / workers;
  context.parallel_for(workers, cost, [&](std::int64_t begin, std::int64_t end) {
    std::byte *const inputs = storage + begin * layout.size(), *const products =
                                                                   inputs + kPositions * layout.input_stride;
    alignas(64) std::byte sums[kOutputs * kOutputs * kSumsRowBytes];
    const std::byte* rows[kMaxBlockRows];
    for (std::int64_t task = tasks * begin / workers, transformed = -1; task < tasks * end / workers; ++task) {
      const std::int64_t block = task / panels, first = count * block / blocks;
      const auto size = static_cast<int>(count * (block + 1) / blocks - first);
      if (std::exchange(transformed, block) != block) {
        image.locate(first, size, rows);
        for (std::int64_t i = 0; i < size; ++i) {
          std::byte* const row = inputs + i * layout.patch_bytes;
          filter.microkernels.transform_input(std::exchange(rows[i], row), line_stride,
                                              static_cast<int>(source.pixel_bytes), row, layout.input_stride);
        }
      }
      const PackedFilter::Panel& panel = filter.panels[task % panels];
      multiply_positions(filter, panel, layout, {.rows = rows, .row_count = size}, products);
      for (std::int64_t i = 0; i < size; ++i) {
        filter.microkernels.transform_output(
            products + i * kSumsRowBytes, layout.product_stride, panel.vectors,
            reinterpret_cast<const std::int32_t*>(results.initial(panel.first_channel)), sums);
        write_patch(window, first + i, panel, sums, results);
      }
    }
  });
}

}  // namespace qfuse::kernels
