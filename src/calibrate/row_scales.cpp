#include "calibrate/row_scales.h"

#include <numeric>
#include "core/pair_rule.h"
#include "core/strided.h"
#include "qdq/other_weights.h"

namespace qfuse::calibrate {
namespace {

constexpr float kLargestCode = 127;

float row_scale(std::span<const float> row, RowUse use) {
  float peak = 0;
  for (const float value : row) peak = std::max(peak, std::abs(value));
  if (peak == 0) return 1;
  float scale = std::max(peak / kLargestCode, kSmallestScale);
  // Rounding moves a pair's sum by at most 1, so a sum under the limit cannot round to one beyond it.
  constexpr float kPairLimit = kLargestPairSum - 0.01F;
  for (std::size_t i = 0; use == RowUse::paired && i + 1 < row.size(); i += 2)
    scale = std::max(scale, std::abs(row[i] / kPairLimit + row[i + 1] / kPairLimit));
  return scale;
}

}  // namespace

qdq::QuantizedConstant encode_rows(const Tensor& tensor, RowUse use) {
  ensure(tensor.rank() > 0 && tensor.size() > 0, "the tensor has rows");
  const std::int64_t width = tensor.shape().back(), rows = static_cast<std::int64_t>(tensor.size()) / width;
  qdq::QuantizedConstant result{Tensor(ElementType::int8, {rows, width}),
                                {.type = ElementType::int8, .zero_points = std::vector(rows, 0)}};
  std::int8_t* out = result.integers.values<std::int8_t>().data();
  for (std::int64_t index = 0; index < rows; ++index) {
    const std::span<const float> row = tensor.values<float>().subspan(index * width, width);
    const float scale = result.params.scales.emplace_back(row_scale(row, use));
    for (const float value : row) *out++ = static_cast<std::int8_t>(quantize_value(value, scale, 0, {-127, 127}));
  }
  return result;
}

qdq::QuantizedConstant encode_along_best_axis(const Tensor& tensor, ElementType type) {
  const std::span<const float> values = tensor.values<float>();
  const auto peak_of = [&](std::int64_t begin, std::int64_t end) {
    return std::transform_reduce(values.begin() + begin, values.begin() + end, 0.0F, std::ranges::max,
                                 [](float value) { return std::abs(value); });
  };
  // The noise goes with the mean square of the scales.
  const auto noise_of = [](const std::vector<float>& peaks) {
    return std::accumulate(peaks.begin(), peaks.end(), 0.0, [](double sum, double peak) { return sum + peak * peak; }) /
           static_cast<double>(peaks.size());
  };
  QuantParams params{type, {peak_of(0, std::ssize(values))}};
  for (std::int64_t axis = 0; axis < std::ssize(tensor.shape()); ++axis) {
    if (tensor.shape()[axis] * qdq::kFewestPerScale > std::ssize(values)) continue;
    std::vector<float> peaks(tensor.shape()[axis]);
    for_each_channel_run(tensor.shape(), axis, [&](std::int64_t channel, std::int64_t begin, std::int64_t end) {
      peaks[channel] = std::max(peaks[channel], peak_of(begin, end));
    });
    if (noise_of(peaks) < noise_of(params.scales)) params = {type, std::move(peaks), {}, axis};
  }
  for (float& scale : params.scales) scale = std::max(scale / static_cast<float>(limits_of(type).max), kSmallestScale);
  params.zero_points.resize(params.scales.size());
  return {quantized(tensor, params), params};
}

}  // namespace qfuse::calibrate
