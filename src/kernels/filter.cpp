#include "kernels/filter.h"

#include <algorithm>
#include <cstring>

#include "core/error.h"
#include "core/memory.h"
#include "core/pair_rule.h"
#include "core/shape.h"

namespace qfuse::kernels {
namespace {

/// Half of the smallest L1 data cache in use; the rest is for the input rows and the sums.
constexpr int kSliceBytes = 16 * 1024;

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
  const auto limit = static_cast<int>(divide_up(total, divide_up(total * step_bytes, kSliceBytes)));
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
    // Even widths: a panel of one vector loads more than it multiplies.
    std::int64_t panels_left = divide_up(width, std::int64_t{lanes} * filter.kernel.max_vectors);
    for (std::int64_t column = 0; column < width; --panels_left) {
      const auto vectors = static_cast<int>(divide_up(divide_up(width - column, lanes), panels_left));
      const auto columns = static_cast<int>(std::min<std::int64_t>(std::int64_t{vectors} * lanes, width - column));
      const std::int64_t input_channel = shape.depthwise() ? column : start / width * shape.inputs;
      filter.panels.push_back({start + column, columns, vectors, input_channel * input_size, filter.weight_bytes});
      filter.weight_bytes += steps * vectors * lanes * 4;
      column += columns;
    }
  }
}

/// Lays the filter out and stores `weight(channel, slot)` at each of `slot_count` positions of each column.
template <class Weight>
void fill_panels(PackedFilter& filter, std::int64_t input_size, std::size_t slot_count, Weight weight) {
  using Element = decltype(weight(0, 0));
  constexpr std::size_t kPerStep = 4 / sizeof(Element);
  cut_panels(filter, cut_slices(filter), input_size);
  filter.weights = allocate_bytes(filter.weight_bytes);
  for (const PackedFilter::Panel& panel : filter.panels) {
    auto* out = reinterpret_cast<Element*>(filter.weights.get() + panel.weight_offset);
    for (std::size_t slot = 0; slot < slot_count;
         slot += kPerStep, out += kPerStep * panel.vectors * filter.kernel.lanes) {
      for (int column = 0; column < panel.columns; ++column) {
        for (std::size_t i = 0; i < kPerStep; ++i)
          out[column * kPerStep + i] = weight(panel.first_channel + column, slot + i);
      }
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

bool can_saturate(const SignedWeights& weights, std::int64_t channels, const Slots& slots) {
  for (std::int64_t channel = 0; channel < channels; ++channel) {
    for (std::size_t i = 0; i < slots.size(); i += 2) {
      if (!obeys_pair_rule(weights.at(channel, slots[i]), weights.at(channel, slots[i + 1]))) return true;
    }
  }
  return false;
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

FloatFilter pack_filter(const Isa& isa, const FilterShape& shape, const float* weights, WeightStrides strides) {
  PackedFilter filter = empty_filter(shape, isa.vectors->float_dense, isa.vectors->float_depthwise);
  const Slots slots = add_runs(filter, strides, 1);
  fill_panels(filter, sizeof(float), slots.size(),
              [&](std::int64_t channel, std::size_t slot) { return weights[channel * strides.output + slots[slot]]; });
  return {std::move(filter)};
}

IntegerFilter pack_filter(const Isa& isa, const FilterShape& shape, const ByteWeights& weights) {
  const SignedWeights source(weights);
  IntegerFilter filter{.packed = empty_filter(shape, isa.tiles->dense, isa.tiles->depthwise)};
  const Slots slots = add_runs(filter.packed, weights.strides, shape.depthwise() ? 1 : kStepBytes);
  for (std::int64_t channel = 0; channel < shape.output_channels(); ++channel) {
    std::int64_t sum = -shape.depth() * source.zero_point(channel);
    for (const std::int64_t slot : slots) sum += source.at(channel, slot);
    filter.sums.push_back(static_cast<std::int32_t>(sum));
  }

  if (shape.depthwise()) {
    fill_panels(filter.packed, 1, slots.size(), [&](std::int64_t channel, std::size_t slot) -> std::int32_t {
      return source.at(channel, slots[slot]) - source.zero_point(channel);
    });
    return filter;
  }

  filter.split = filter.packed.kernel.saturates && can_saturate(source, shape.output_channels(), slots);
  if (filter.split) add_runs(filter.packed, weights.strides, kStepBytes);
  const std::size_t count = slots.size();
  fill_panels(filter.packed, 1, filter.split ? 2 * count : count,
              [&, split = filter.split](std::int64_t channel, std::size_t slot) {
                const bool second_half = slot >= count;
                const int weight = source.at(channel, slots[second_half ? slot - count : slot]);
                return static_cast<std::int8_t>(second_half ? weight / 2 : weight - (split ? weight / 2 : 0));
              });
  keep_zero_points(filter, source, slots);
  return filter;
}

}  // namespace qfuse::kernels
