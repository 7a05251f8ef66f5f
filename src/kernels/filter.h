// Weights, packed once into the order in which a tile kernel reads them.
//
// Output channels are cut into panels as wide as the tile. A panel is stored as [step][column], four bytes each.
// The steps follow the filter's flattened order, tap by tap and channel by channel, cut into runs that are
// contiguous in the image, and the runs are gathered into slices that fit the L1 cache.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "kernels/isa.h"

namespace qfuse::kernels {

/// A matrix product is a filter with one tap.
struct FilterShape {
  std::int64_t groups = 1;
  std::int64_t outputs = 1;  // per group
  std::int64_t inputs = 1;   // per group
  std::int64_t taps = 1;
  std::int64_t adjacent_taps = 1;  // the kernel's width if it has no dilation there, else 1

  std::int64_t output_channels() const { return groups * outputs; }
  std::int64_t depth() const { return inputs * taps; }
  bool depthwise() const { return groups > 1 && inputs == 1 && outputs == 1; }
};

/// Weight (output channel o, input channel i of its group, tap t) is element `o * output + i * input + t * tap`.
struct WeightStrides {
  std::int64_t output;
  std::int64_t input;
  std::int64_t tap;
};

struct PackedFilter {
  /// Steps of input from `offset` bytes after the start of tap `tap`.
  struct Run {
    std::int64_t tap;
    std::ptrdiff_t offset;
    int steps;
  };

  struct Slice {
    int runs;
    int steps;
  };

  struct Panel {
    std::int64_t first_channel;
    int columns;
    int vectors;
    std::ptrdiff_t input_offset;
    std::size_t weight_offset;
  };

  FilterShape shape;
  TileKernel kernel;
  std::vector<Run> runs;
  std::vector<Slice> slices;
  std::vector<Panel> panels;
  std::shared_ptr<std::byte> weights;
  std::size_t weight_bytes = 0;
  bool overreads = false;
};

struct BundledFilter;
struct WinogradFilter;

struct FloatFilter {
  PackedFilter packed;  // only its shape is set if the next is
  std::shared_ptr<const WinogradFilter> winograd;
};

/// What was taken off a weight so that its pair obeys the rule. It multiplies the input `offset` bytes into a tap.
struct Excess {
  std::int32_t tap;
  std::int32_t offset;
  std::int16_t column;
  std::int16_t weight;
};

struct IntegerFilter {
  PackedFilter packed;  // only its shape is set if one of the next two is
  std::shared_ptr<const BundledFilter> bundled;
  std::shared_ptr<const WinogradFilter> winograd;
  std::vector<std::int32_t> sums;  // per output channel, of weight minus zero point
  /// Empty unless the stored weights keep a zero point. Then `row_summer` is one more panel, of ones, whose
  /// product is the sum of each window's inputs.
  std::vector<std::int32_t> zero_points;
  std::shared_ptr<std::byte> row_summer;
  /// For weights that break the pair rule on a kernel that saturates. If few pairs do, those are cut down, and each
  /// panel has a list of what they lost, by column. Else all are `split` into two halves, at twice the time.
  std::vector<std::vector<Excess>> excesses;
  bool split = false;
};

struct ByteWeights {
  const std::byte* values;
  bool is_signed;
  WeightStrides strides;
  std::span<const std::int32_t> zero_points;  // one, or one per output channel

  /// Less its zero point.
  int centred(std::int64_t channel, std::int64_t input, std::int64_t tap) const {
    const std::byte value = values[channel * strides.output + input * strides.input + tap * strides.tap];
    return (is_signed ? int{static_cast<std::int8_t>(value)} : static_cast<int>(value)) -
           zero_points[zero_points.size() == 1 ? 0 : channel];
  }
};

/// Cuts `channels` into panels of even widths, since a panel of one vector loads more than it multiplies. Their offsets
/// are left at 0.
std::vector<PackedFilter::Panel> even_panels(const TileKernel& kernel, std::int64_t channels);

FloatFilter pack_filter(const Isa& isa, const FilterShape& shape, const float* weights, WeightStrides strides);
IntegerFilter pack_filter(const Isa& isa, const FilterShape& shape, const ByteWeights& weights);

}  // namespace qfuse::kernels
