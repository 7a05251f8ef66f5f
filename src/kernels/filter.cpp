#include "kernels/filter.h"

#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <ranges>

#include "core/error.h"
#include "core/memory.h"
#include "core/pair_rule.h"
#include "core/planes.h"
#include "core/shape.h"
#include "kernels/arena.h"

namespace qfuse::kernels {
namespace {

/// Half of the L1 data cache; the rest is for the input rows and the sums.
std::int64_t slice_bytes() {
  constexpr std::int64_t kLeast = std::int64_t{16} * 1024;
#ifdef _SC_LEVEL1_DCACHE_SIZE
  static const std::int64_t bytes = std::clamp<std::int64_t>(sysconf(_SC_LEVEL1_DCACHE_SIZE) / 2, kLeast, 2 * kLeast);
  return bytes;
#else
  return kLeast;
#endif
}

/// A listed excess costs about as much as this many pairs in a tile.
constexpr std::size_t kPairsPerExcess = 32;

constexpr std::int64_t kPadding = -1;

/// For each position in a packed column, the offset of its weight within an output channel, or kPadding.
using Slots = std::vector<std::int64_t>;

/// Adds the runs that cover the filter once. `per_step` is the number of weights in a step.
Slots add_runs(PackedFilter& filter, WeightStrides strides, std::int64_t per_step) {
  const FilterShape& shape = filter.shape;
  const std::int64_t taps_per_run = shape.groups == 1 ? shape.adjacent_taps : 1, length = taps_per_run * shape.inputs;
  Slots slots;
  for (std::int64_t tap = 0; tap < shape.taps; tap += taps_per_run) {
    // A run that starts at an odd index starts one byte early, on a zero weight. The kernel then adds the same
    // pairs as ONNX Runtime does, and weights that obey the pair rule there obey it here.
    const std::int64_t lead = per_step > 1 && filter.kernel.saturates ? tap * shape.inputs % 2 : 0;
    const std::int64_t steps = divide_up(lead + length, per_step);
    for (std::int64_t i = -lead; i < steps * per_step - lead; ++i) {
      const bool inside = i >= 0 && i < length;
      slots.push_back(inside ? i % shape.inputs * strides.input + (tap + i / shape.inputs) * strides.tap : kPadding);
      filter.overreads |= !inside;
    }
    filter.runs.push_back({.tap = tap, .offset = -lead, .steps = static_cast<int>(steps)});
  }
  return slots;
}

/// Cuts the runs where a slice ends, and returns the number of steps.
std::int64_t cut_slices(PackedFilter& filter) {
  std::int64_t total = 0;
  for (const PackedFilter::Run& run : filter.runs) total += run.steps;
  const int step_bytes = filter.kernel.lanes * filter.kernel.max_vectors * 4;
  const auto limit = static_cast<int>(divide_up(total, divide_up(total * step_bytes, slice_bytes())));
  for (PackedFilter::Run run : std::exchange(filter.runs, {})) {
    while (run.steps > 0) {
      if (filter.slices.empty() || filter.slices.back().steps == limit) filter.slices.push_back({0, 0});
      PackedFilter::Slice& slice = filter.slices.back();
      const int steps = std::min(run.steps, limit - slice.steps);
      filter.runs.push_back({.tap = run.tap, .offset = run.offset, .steps = steps});
      slice = {.runs = slice.runs + 1, .steps = slice.steps + steps};
      run.offset += std::ptrdiff_t{steps} * kStepBytes;
      run.steps -= steps;
    }
  }
  return total;
}

void cut_panels(PackedFilter& filter, std::int64_t steps, std::int64_t input_size) {
  const FilterShape& shape = filter.shape;
  const int lanes = filter.kernel.lanes;
  // A depthwise filter's panels span groups, and read their own channels of the input.
  const std::int64_t width = shape.depthwise() ? shape.groups : shape.outputs;
  filter.overreads |= shape.depthwise() && width % lanes != 0;
  for (std::int64_t start = 0; start < shape.output_channels(); start += width) {
    for (PackedFilter::Panel panel : even_panels(filter.kernel, width)) {
      panel.input_offset = (shape.depthwise() ? panel.first_channel : start / width * shape.inputs) * input_size;
      panel.first_channel += start;
      panel.weight_offset = filter.weight_bytes;
      filter.panels.push_back(panel);
      filter.weight_bytes += steps * panel.vectors * lanes * 4;
    }
  }
}

/// Lays the filter out, and calls `fill(panel, its weights)` for each panel.
template <class Element, class Fill>
void fill_panels(PackedFilter& filter, std::int64_t input_size, Fill fill) {
  cut_panels(filter, cut_slices(filter), input_size);
  filter.weights = allocate_streamed(filter.weight_bytes);
  for (const PackedFilter::Panel& panel : filter.panels)
    fill(panel, reinterpret_cast<Element*>(filter.weights.get() + panel.weight_offset));
}

bool are_consecutive(const Slots& slots) {
  return std::ranges::equal(slots, std::views::iota(std::int64_t{0}, std::ssize(slots)));
}

/// Copies a panel's weights of `Element` into [slot / PerStep][column][slot % PerStep]. Padding stays zero.
template <std::size_t PerStep, class Element>
void gather_panel(const PackedFilter& filter, const PackedFilter::Panel& panel, const Slots& slots,
                  const Element* weights, std::int64_t channel_stride, Element* out) {
  const std::int64_t columns = panel.columns, step_size = PerStep * panel.vectors * filter.kernel.lanes;
  weights += panel.first_channel * channel_stride;
  const auto place = [&](std::size_t slot) { return out + slot / PerStep * step_size + slot % PerStep; };
  if (channel_stride == 1) {
    for (std::size_t slot = 0; slot < slots.size(); ++slot) {
      if (slots[slot] == kPadding) continue;
      const Element* from = weights + slots[slot];
      Element* to = place(slot);
      for (std::int64_t column = 0; column < columns; ++column) to[column * PerStep] = from[column];
    }
    return;
  }
  if (PerStep == 1 && columns == step_size && are_consecutive(slots)) {
    return copy_plane(reinterpret_cast<const std::byte*>(weights),
                      {sizeof(Element), std::ssize(slots), columns, 1, channel_stride},
                      reinterpret_cast<std::byte*>(out));
  }
  // A few channels at a time, since channels a power of two apart evict each other.
  constexpr std::int64_t kColumns = 8;
  for (std::int64_t left = 0; left < columns; left += kColumns) {
    const std::int64_t count = std::min(kColumns, columns - left);
    for (std::size_t slot = 0; slot < slots.size(); ++slot) {
      if (slots[slot] == kPadding) continue;
      const Element* from = weights + left * channel_stride + slots[slot];
      Element* to = place(slot) + left * PerStep;
      for (std::int64_t column = 0; column < count; ++column) to[column * PerStep] = from[column * channel_stride];
    }
  }
}

PackedFilter empty_filter(const FilterShape& shape, const TileKernel& dense, const TileKernel& depthwise) {
  ensure(shape.depth() > 0 && shape.output_channels() > 0, "a filter has weights");
  return {.shape = shape, .kernel = shape.depthwise() ? depthwise : dense};
}

/// Reads uint8 weights as int8, by moving them and their zero points down by 128.
class SignedWeights {
 public:
  explicit SignedWeights(const ByteWeights& weights) : weights_(weights), shift_(weights.is_signed ? 0 : 128) {}

  int at(std::int64_t channel, std::int64_t slot) const {
    if (slot == kPadding) return 0;
    return static_cast<std::int8_t>(weights_.values[channel * weights_.strides.output + slot] ^ std::byte(shift_));
  }

  int zero_point(std::int64_t channel) const {
    return weights_.zero_points[weights_.zero_points.size() == 1 ? 0 : channel] - shift_;
  }

 private:
  ByteWeights weights_;
  int shift_;
};

/// Visits each panel of a dense integer filter as int8 [step][column][4], with the size of a step.
template <class Visit>
void for_each_byte_panel(const PackedFilter& filter, Visit visit) {
  for (const PackedFilter::Panel& panel : filter.panels) {
    visit(panel, reinterpret_cast<std::int8_t*>(filter.weights.get() + panel.weight_offset),
          std::size_t{4} * panel.vectors * filter.kernel.lanes);
  }
}

/// Turns packed uint8 weights into int8, and leaves the padding zero.
void flip_signs(const PackedFilter& filter, const Slots& slots) {
  for_each_byte_panel(filter, [&](const PackedFilter::Panel& panel, std::int8_t* weights, std::size_t step_size) {
    for (std::size_t slot = 0; slot < slots.size(); ++slot) {
      std::int8_t* first = weights + slot / 4 * step_size + slot % 4;
      const std::ptrdiff_t columns = slots[slot] == kPadding ? 0 : panel.columns;
      for (std::ptrdiff_t column = 0; column < columns; ++column) first[4 * column] ^= -128;
    }
  });
}

void add_column_sums(IntegerFilter& filter, std::size_t steps) {
  for_each_byte_panel(filter.packed,
                      [&](const PackedFilter::Panel& panel, const std::int8_t* weights, std::size_t step_size) {
                        std::uint32_t sums[4 * kSumsStride] = {};  // unsigned, to wrap as the tiles do
                        for (std::size_t step = 0; step < steps; ++step, weights += step_size) {
                          for (std::size_t i = 0; i < step_size; ++i)
                            sums[i] += static_cast<std::uint32_t>(int{weights[i]});
                        }
                        for (int i = 0; i < 4 * panel.columns; ++i) {
                          std::int32_t& sum = filter.sums[panel.first_channel + i / 4];
                          sum = static_cast<std::int32_t>(sum + sums[i]);
                        }
                      });
}

std::size_t count_broken_pairs(const PackedFilter& filter) {
  const auto* weights = reinterpret_cast<const std::int8_t*>(filter.weights.get());
  std::size_t broken = 0;
  for (std::size_t i = 0; i < filter.weight_bytes; i += 2)
    broken += obeys_pair_rule(weights[i], weights[i + 1]) ? 0 : 1;
  return broken;
}

/// Zeroes the first weight of each pair that breaks the rule, and lists it.
void take_excesses(IntegerFilter& filter) {
  const PackedFilter& packed = filter.packed;
  for_each_byte_panel(packed, [&](const PackedFilter::Panel&, std::int8_t* weights, std::size_t step_size) {
    std::vector<Excess>& list = filter.excesses.emplace_back();
    for (const PackedFilter::Run& run : packed.runs) {
      for (std::ptrdiff_t step = 0; step < run.steps; ++step, weights += step_size) {
        for (std::size_t i = 0; i < step_size; i += 2) {
          if (obeys_pair_rule(weights[i], weights[i + 1])) continue;
          list.push_back({static_cast<std::int32_t>(run.tap),
                          static_cast<std::int32_t>(run.offset + step * kStepBytes + i % 4),
                          static_cast<std::int16_t>(i / 4), std::int16_t{std::exchange(weights[i], 0)}});
        }
      }
    }
    std::ranges::stable_sort(list, {}, &Excess::column);
  });
}

/// `empty` has the runs of `whole` twice, and gets half of each weight in either.
PackedFilter halved(const PackedFilter& whole, PackedFilter empty, std::size_t steps) {
  auto source = whole.panels.begin();
  fill_panels<std::int8_t>(empty, 1, [&](const PackedFilter::Panel& panel, std::int8_t* out) {
    const auto* weights = reinterpret_cast<const std::int8_t*>(whole.weights.get() + (source++)->weight_offset);
    const std::size_t size = steps * 4 * panel.vectors * whole.kernel.lanes;
    for (std::size_t i = 0; i < size; ++i) {
      out[i] = static_cast<std::int8_t>(weights[i] - weights[i] / 2);
      out[size + i] = static_cast<std::int8_t>(weights[i] / 2);
    }
  });
  return empty;
}

void pack_depthwise(IntegerFilter& filter, const SignedWeights& source, const Slots& slots) {
  fill_panels<std::int32_t>(filter.packed, 1, [&](const PackedFilter::Panel& panel, std::int32_t* out) {
    for (const std::int64_t slot : slots) {
      for (std::int64_t column = 0, channel = panel.first_channel; column < panel.columns; ++column, ++channel) {
        out[column] = source.at(channel, slot) - source.zero_point(channel);
        filter.sums[channel] += source.at(channel, slot);
      }
      out += std::ptrdiff_t{panel.vectors} * filter.packed.kernel.lanes;
    }
  });
}

void keep_zero_points(IntegerFilter& filter, const SignedWeights& weights, const Slots& slots) {
  const std::int64_t channels = filter.packed.shape.output_channels();
  std::vector<std::int32_t> zero_points(channels + kSumsStride);
  for (std::int64_t channel = 0; channel < channels; ++channel) zero_points[channel] = weights.zero_point(channel);
  if (std::ranges::all_of(zero_points, [](std::int32_t value) { return value == 0; })) return;
  filter.zero_points = std::move(zero_points);
  const std::size_t lanes = filter.packed.kernel.lanes;
  filter.row_summer = allocate_bytes(slots.size() * (filter.split ? 2 : 1) * lanes);
  for (std::size_t i = 0; i < slots.size(); ++i) {
    if (slots[i] != kPadding) filter.row_summer.get()[i / 4 * 4 * lanes + i % 4] = std::byte{1};
  }
}

}  // namespace

std::vector<PackedFilter::Panel> even_panels(const TileKernel& kernel, std::int64_t channels) {
  std::vector<PackedFilter::Panel> panels;
  std::int64_t left = divide_up(channels, std::int64_t{kernel.lanes} * kernel.max_vectors);
  for (std::int64_t first = 0; first < channels; first += panels.back().columns, --left) {
    const std::int64_t vectors = divide_up(divide_up(channels - first, kernel.lanes), left);
    panels.push_back(
        {first, static_cast<int>(std::min(vectors * kernel.lanes, channels - first)), static_cast<int>(vectors)});
  }
  return panels;
}

FloatFilter pack_filter(const Isa& isa, const FilterShape& shape, const float* weights, WeightStrides strides) {
  PackedFilter filter = empty_filter(shape, isa.vectors->float_dense, isa.vectors->float_depthwise);
  const Slots slots = add_runs(filter, strides, 1);
  fill_panels<float>(filter, sizeof(float), [&](const PackedFilter::Panel& panel, float* out) {
    gather_panel<1>(filter, panel, slots, weights, strides.output, out);
  });
  return {std::move(filter)};
}

IntegerFilter pack_filter(const Isa& isa, const FilterShape& shape, const ByteWeights& weights) {
  const SignedWeights source(weights);
  IntegerFilter filter{.packed = empty_filter(shape, isa.tiles->dense, isa.tiles->depthwise)};
  const Slots slots = add_runs(filter.packed, weights.strides, shape.depthwise() ? 1 : kStepBytes);
  for (std::int64_t channel = 0; channel < shape.output_channels(); ++channel)
    filter.sums.push_back(static_cast<std::int32_t>(-shape.depth() * source.zero_point(channel)));
  if (shape.depthwise()) {
    pack_depthwise(filter, source, slots);
    return filter;
  }

  PackedFilter twice = filter.packed;
  fill_panels<std::byte>(filter.packed, 1, [&](const PackedFilter::Panel& panel, std::byte* out) {
    gather_panel<kStepBytes>(filter.packed, panel, slots, weights.values, weights.strides.output, out);
  });
  if (!weights.is_signed) flip_signs(filter.packed, slots);
  add_column_sums(filter, slots.size() / kStepBytes);
  const std::size_t broken = filter.packed.kernel.saturates ? count_broken_pairs(filter.packed) : 0;
  filter.split = broken * kPairsPerExcess > filter.packed.weight_bytes / 2;
  if (broken > 0 && !filter.split) take_excesses(filter);
  if (filter.split) {
    add_runs(twice, weights.strides, kStepBytes);
    filter.packed = halved(filter.packed, std::move(twice), slots.size() / kStepBytes);
  }
  keep_zero_points(filter, source, slots);
  return filter;
}

}  // namespace qfuse::kernels
