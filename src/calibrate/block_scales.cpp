#include "calibrate/block_scales.h"

#include <array>
#include <atomic>
#include <bit>
#include <limits>

#include "core/error.h"

namespace qfuse::calibrate {
namespace {

/// Four floats fit one register on every CPU that we build for. Each lane tries another grid.
using Lanes = float __attribute__((vector_size(16)));
constexpr int kGridLanes = 4;

/// The share of the values' range that a grid spans. At 8 bits, clipping costs more than finer steps gain, and the
/// grids differ mostly in how the values happen to fall.
constexpr std::array<std::array<float, kGridLanes>, 2> kSpansFor4Bits{
    {{1, 1.04F, 0.97F, 0.94F}, {0.91F, 0.88F, 0.84F, 0.79F}}};
constexpr std::array<std::array<float, kGridLanes>, 1> kSpansFor8Bits{{{1, 0.997F, 0.994F, 0.991F}}};

/// Byte scales are floats with four binary places, from 16 octaves.
constexpr int kDroppedPlaces = 19;
constexpr float kLeastShareOfPeak = 0x1p-14F;

/// The byte scale that is `steps` above the greatest one up to `scale`.
float byte_scale(float scale, int steps) {
  return std::bit_cast<float>(((std::bit_cast<std::int32_t>(scale) >> kDroppedPlaces) + steps) << kDroppedPlaces);
}

Lanes all(float value) { return Lanes{value, value, value, value}; }
Lanes least(Lanes left, Lanes right) { return left < right ? left : right; }
Lanes greatest(Lanes left, Lanes right) { return left > right ? left : right; }

Lanes nearest_within(Lanes values, Lanes low, Lanes high) {
  constexpr float kRounder = 0x1.8p23F;  // adding it leaves no bits for a fraction
  return (least(greatest(values, low), high) + kRounder) - kRounder;
}

/// Holds zero. Empty if a value is not finite.
std::optional<Range> range_of(std::span<const float> values) {
  Range range;
  bool finite = true;
  for (const float value : values) {
    range = {std::min(range.min, value), std::max(range.max, value)};
    finite &= std::isfinite(value);
  }
  return finite ? std::optional(range) : std::nullopt;
}

struct Grids {
  Lanes scales;
  Lanes zero_points;
};

float spanning_scale(Range range, const formats::BlockFormat& format) {
  const auto last = static_cast<float>(format.last_code()), middle = static_cast<float>(format.middle_code());
  return format.zero_points ? range.max / last - range.min / last
                            : std::max(range.max / (last - middle), -range.min / middle);
}

/// Centred on the range, if they have a zero point.
Grids grids_for(Range range, Lanes scales, const formats::BlockFormat& format) {
  const auto last = static_cast<float>(format.last_code());
  if (!format.zero_points) return {scales, all(static_cast<float>(format.middle_code()))};
  return {scales, nearest_within(last / 2 - (range.min / 2 + range.max / 2) / scales, all(0), all(last))};
}

struct BestGrid {
  formats::BlockParams params;
  double error = std::numeric_limits<double>::infinity();
};

/// Rounds to each grid, and keeps the best fit. A scale that may be any float becomes the best one for those codes.
template <bool kWeighted>
void try_grids(std::span<const float> values, std::span<const float> importances, const Grids& grids,
               const formats::BlockFormat& format, BestGrid& best) {
  const Lanes low = -grids.zero_points, high = low + static_cast<float>(format.last_code());
  const Lanes reciprocals = 1 / grids.scales;
  Lanes miss_miss{}, miss_code{}, code_code{};
  for (std::size_t i = 0; i < values.size(); ++i) {
    const Lanes steps = values[i] * reciprocals, code = nearest_within(steps, low, high), miss = steps - code;
    const float weight = kWeighted ? importances[i] : 1;
    miss_miss += weight * miss * miss;
    miss_code += weight * code * miss;
    code_code += weight * code * code;
  }
  const Lanes corrections =
      format.byte_scales ? Lanes{} : miss_code / greatest(code_code, all(std::numeric_limits<float>::min()));
  const Lanes misses = miss_miss - corrections * miss_code;
  const Lanes scales = greatest(grids.scales * (1 + corrections), all(kSmallestScale));
  for (int lane = 0; lane < kGridLanes; ++lane) {
    const double step = grids.scales[lane], error = step * step * misses[lane];
    if (error < best.error) best = {{scales[lane], static_cast<std::int32_t>(grids.zero_points[lane])}, error};
  }
}

std::optional<formats::BlockParams> search(std::span<const float> values, const formats::BlockFormat& format,
                                           std::span<const float> importances, float least_scale) {
  const std::optional<Range> range = range_of(values);
  if (!range) return std::nullopt;
  BestGrid best{{format.byte_scales ? least_scale : 1, format.middle_code()}};
  if (range->min == range->max) return best.params;
  const float whole = std::max(spanning_scale(*range, format), least_scale);
  const auto try_scales = [&](Lanes scales) {
    const Grids grids = grids_for(*range, greatest(scales, all(least_scale)), format);
    (importances.empty() ? try_grids<false> : try_grids<true>)(values, importances, grids, format, best);
  };
  if (format.byte_scales) {
    // Clipping pays only with the fewest bits, since GPTQ moves weights towards the ends.
    const int highest = format.code_bits() > 3 ? 2 : 1, lowest = format.code_bits() > 3   ? -1
                                                                 : format.code_bits() > 2 ? -6
                                                                                          : -14;
    for (int step = highest; step > lowest; step -= kGridLanes)
      try_scales(Lanes{byte_scale(whole, step), byte_scale(whole, step - 1), byte_scale(whole, step - 2),
                       byte_scale(whole, step - 3)});
  } else {
    using Spans = std::span<const std::array<float, kGridLanes>>;
    for (const auto& spans : format.bits < 8 ? Spans(kSpansFor4Bits) : Spans(kSpansFor8Bits))
      try_scales(whole * std::bit_cast<Lanes>(spans));
  }
  return std::isfinite(best.error) ? std::optional(best.params) : std::nullopt;
}

/// A cache line of channels, for a matrix in which they are neighbours.
constexpr std::int64_t kChannelStrip = 16;

/// Encodes the channels from `first` on, up to kChannelStrip of them. Returns false if a value is not finite.
bool encode_strip(const MatrixView& matrix, std::span<const float> importances, float least_scale, std::int64_t first,
                  formats::BlockedWeight& weight) {
  const std::int64_t count = std::min(kChannelStrip, weight.channels() - first),
                     block_size = weight.format().block_size;
  std::array<std::array<float, formats::kLargestBlock>, kChannelStrip> tile{};
  for (std::int64_t block = 0; block < weight.blocks(); ++block) {
    const std::int64_t top = block * block_size, length = std::min(block_size, weight.depth() - top);
    for (std::int64_t row = 0; row < length; ++row) {
      for (std::int64_t i = 0; i < count; ++i) tile[i][row] = matrix(first + i, top + row);
    }
    for (std::int64_t i = 0; i < count; ++i) {
      const std::span<const float> values(tile[i].data(), length);
      const auto params = search(values, weight.format(),
                                 importances.empty() ? importances : importances.subspan(top, length), least_scale);
      if (!params) return false;
      weight.set_block(first + i, block, *params, values);
    }
  }
  return true;
}

/// No block's scale is 2^16 times as great.
float least_byte_scale(const MatrixView& matrix, const formats::BlockFormat& format) {
  const MatrixView rows = matrix.column_stride == 1 ? matrix : matrix.transposed();
  float peak = 0;
  for (std::int64_t i = 0; i < rows.rows; ++i) {
    for (const float value : std::span(rows.row_block(i, 1).data, rows.columns)) peak = std::max(peak, std::abs(value));
  }
  return byte_scale(std::max(peak / static_cast<float>(format.last_code()) * kLeastShareOfPeak, kSmallestScale), 1);
}

[[noreturn]] void fail_not_finite() { fail_input("expected finite weights and importances, found NaN or infinity"); }

}  // namespace

formats::BlockParams search_block(std::span<const float> values, const formats::BlockFormat& format,
                                  std::span<const float> importances) {
  ensure(importances.empty() || importances.size() == values.size(), "each value has an importance");
  const std::optional<formats::BlockParams> params = search(values, format, importances, kSmallestScale);
  if (!params) fail_not_finite();
  return *params;
}

formats::BlockedWeight encode_blocks(const kernels::Context& context, const Tensor& matrix, std::size_t channel_axis,
                                     const formats::BlockFormat& format, std::span<const float> importances) {
  return encode_blocks(context, channels_of(matrix, channel_axis), format, importances);
}

formats::BlockedWeight encode_blocks(const kernels::Context& context, const MatrixView& matrix,
                                     const formats::BlockFormat& format, std::span<const float> importances) {
  formats::BlockedWeight weight(matrix.rows, matrix.columns, format);
  ensure(importances.empty() || std::ssize(importances) == weight.depth(), "each input has an importance");
  const float least_scale = format.byte_scales ? least_byte_scale(matrix, format) : kSmallestScale;
  constexpr std::int64_t kCostPerWeight = 30;
  std::atomic<bool> finite = true;
  context.parallel_for(divide_up(weight.channels(), kChannelStrip), kChannelStrip * weight.depth() * kCostPerWeight,
                       [&](std::int64_t begin, std::int64_t end) {
                         for (std::int64_t strip = begin; strip < end; ++strip) {
                           if (!encode_strip(matrix, importances, least_scale, strip * kChannelStrip, weight))
                             finite = false;
                         }
                       });
  if (!finite) fail_not_finite();
  return weight;
}

}  // namespace qfuse::calibrate
