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

/// The grids that span those shares of the range, and are centred on it if they have a zero point.
Grids grids_for(Range range, Lanes spans, const formats::BlockFormat& format) {
  const auto last = static_cast<float>(format.last_code()), middle = static_cast<float>(format.middle_code());
  const float whole = format.zero_points ? range.max / last - range.min / last
                                         : std::max(range.max / (last - middle), -range.min / middle);
  const Lanes scales = greatest(whole * spans, all(kSmallestScale));
  if (!format.zero_points) return {scales, all(middle)};
  return {scales, nearest_within(last / 2 - (range.min / 2 + range.max / 2) / scales, all(0), all(last))};
}

struct BestGrid {
  formats::BlockParams params;
  double error = std::numeric_limits<double>::infinity();
};

/// Rounds to each grid, takes the scale that is best for those codes by least squares, and keeps the best fit.
template <bool kWeighted>
void try_grids(std::span<const float> values, std::span<const float> importances, const Grids& grids,
               std::int32_t last_code, BestGrid& best) {
  const Lanes low = -grids.zero_points, high = low + static_cast<float>(last_code), reciprocals = 1 / grids.scales;
  Lanes miss_miss{}, miss_code{}, code_code{};
  for (std::size_t i = 0; i < values.size(); ++i) {
    const Lanes steps = values[i] * reciprocals, code = nearest_within(steps, low, high), miss = steps - code;
    const float weight = kWeighted ? importances[i] : 1;
    miss_miss += weight * miss * miss;
    miss_code += weight * code * miss;
    code_code += weight * code * code;
  }
  const Lanes corrections = miss_code / greatest(code_code, all(std::numeric_limits<float>::min()));
  const Lanes misses = miss_miss - corrections * miss_code;
  const Lanes scales = greatest(grids.scales * (1 + corrections), all(kSmallestScale));
  for (int lane = 0; lane < kGridLanes; ++lane) {
    const double step = grids.scales[lane], error = step * step * misses[lane];
    if (error < best.error) best = {{scales[lane], static_cast<std::int32_t>(grids.zero_points[lane])}, error};
  }
}

std::optional<formats::BlockParams> search(std::span<const float> values, const formats::BlockFormat& format,
                                           std::span<const float> importances) {
  const std::optional<Range> range = range_of(values);
  if (!range) return std::nullopt;
  BestGrid best{{1, format.middle_code()}};
  if (range->min == range->max) return best.params;
  using Spans = std::span<const std::array<float, kGridLanes>>;
  for (const auto& spans : format.bits < 8 ? Spans(kSpansFor4Bits) : Spans(kSpansFor8Bits)) {
    const Grids grids = grids_for(*range, std::bit_cast<Lanes>(spans), format);
    (importances.empty() ? try_grids<false> : try_grids<true>)(values, importances, grids, format.last_code(), best);
  }
  return std::isfinite(best.error) ? std::optional(best.params) : std::nullopt;
}

/// A cache line of channels, for a matrix in which they are neighbours.
constexpr std::int64_t kChannelStrip = 16, kLargestBlock = 256;

/// Encodes the channels from `first` on, up to kChannelStrip of them. Returns false if a value is not finite.
bool encode_strip(const float* matrix, std::size_t channel_axis, std::span<const float> importances, std::int64_t first,
                  formats::BlockedWeight& weight) {
  const std::int64_t count = std::min(kChannelStrip, weight.channels() - first),
                     block_size = weight.format().block_size;
  const std::int64_t channel_step = channel_axis == 0 ? weight.depth() : 1,
                     row_step = channel_axis == 0 ? 1 : weight.channels();
  std::array<std::array<float, kLargestBlock>, kChannelStrip> tile{};
  for (std::int64_t block = 0; block < weight.blocks(); ++block) {
    const std::int64_t top = block * block_size, length = std::min(block_size, weight.depth() - top);
    for (std::int64_t row = 0; row < length; ++row) {
      for (std::int64_t i = 0; i < count; ++i)
        tile[i][row] = matrix[(first + i) * channel_step + (top + row) * row_step];
    }
    for (std::int64_t i = 0; i < count; ++i) {
      const std::span<const float> values(tile[i].data(), length);
      const auto params =
          search(values, weight.format(), importances.empty() ? importances : importances.subspan(top, length));
      if (!params) return false;
      weight.set_block(first + i, block, *params, values);
    }
  }
  return true;
}

[[noreturn]] void fail_not_finite() { fail_input("expected finite weights and importances, found NaN or infinity"); }

}  // namespace

formats::BlockParams search_block(std::span<const float> values, const formats::BlockFormat& format,
                                  std::span<const float> importances) {
  ensure(importances.empty() || importances.size() == values.size(), "each value has an importance");
  const std::optional<formats::BlockParams> params = search(values, format, importances);
  if (!params) fail_not_finite();
  return *params;
}

formats::BlockedWeight encode_blocks(const kernels::Context& context, const Tensor& matrix, std::size_t channel_axis,
                                     const formats::BlockFormat& format, std::span<const float> importances) {
  ensure(matrix.rank() == 2 && channel_axis < 2, "the weight is a matrix");
  formats::BlockedWeight weight(matrix.shape()[channel_axis], matrix.shape()[1 - channel_axis], format);
  ensure(importances.empty() || std::ssize(importances) == weight.depth(), "each input has an importance");
  const float* values = matrix.values<float>().data();
  constexpr std::int64_t kCostPerWeight = 30;
  std::atomic<bool> finite = true;
  context.parallel_for(divide_up(weight.channels(), kChannelStrip), kChannelStrip * weight.depth() * kCostPerWeight,
                       [&](std::int64_t begin, std::int64_t end) {
                         for (std::int64_t strip = begin; strip < end; ++strip) {
                           if (!encode_strip(values, channel_axis, importances, strip * kChannelStrip, weight))
                             finite = false;
                         }
                       });
  if (!finite) fail_not_finite();
  return weight;
}

}  // namespace qfuse::calibrate
