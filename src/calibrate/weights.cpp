#include "calibrate/weights.h"

#include "core/convert.h"
#include "core/pair_rule.h"
#include "core/shape.h"
#include "core/strided.h"

namespace qfuse::calibrate {
namespace {

/// Half of int32's range. The other half is left for the sum of products that is added to the bias.
constexpr double kLargestBias = 1 << 30;

/// The weight as one row per channel, each in the order in which ONNX Runtime's kernels walk it.
struct Filters {
  Tensor rows;
  /// Neighbours (2i, 2i + 1) within each stretch of this length are added in 16 bits. 1 where none are.
  std::int64_t paired_length;
};

Filters filters_of(const qdq::Product& product) {
  const Tensor& weight = product.weight();
  const Shape& shape = weight.shape();
  const auto axis = static_cast<std::int64_t>(product.layout.axis);
  Shape order = all_axes(weight.rank());
  std::rotate(order.begin(), order.begin() + axis, order.begin() + axis + 1);
  std::int64_t paired_length = 1;  // a ConvTranspose runs in float there
  if (product.node->is("Conv")) {
    std::rotate(order.begin() + 1, order.begin() + 2, order.end());
    const bool depthwise = shape[1] == 1 && shape[0] > 1 && shape[0] == product.node->integer("group", 1);
    paired_length = depthwise ? 1 : element_count(shape, 1, shape.size());
  } else if (!product.node->is("ConvTranspose")) {
    paired_length = shape[order.back()];
  }
  return {transposed(weight, order), paired_length};
}

template <class Visit>
void for_each_pair(std::span<const float> weights, std::int64_t paired_length, Visit visit) {
  for (std::int64_t start = 0; start < std::ssize(weights); start += paired_length) {
    for (std::int64_t i = start; i + 1 < start + paired_length; i += 2) visit(weights[i], weights[i + 1]);
  }
}

float symmetric_scale(std::span<const float> weights, std::int64_t paired_length, float least) {
  const auto [low, high] = std::ranges::minmax(weights);
  float scale = std::max(least, std::max(-low, high) / 127);
  for_each_pair(weights, paired_length, [&](float a, float b) {
    scale = std::max(scale, std::abs(a / kLargestPairSum + b / kLargestPairSum));
  });
  // Two near-ties can both round up, and pass the limit together.
  for (bool safe = false; !safe;) {
    safe = true;
    const auto rounded = [&](float weight) { return quantize_value(weight, scale, 0, {-128, 127}); };
    for_each_pair(weights, paired_length, [&](float a, float b) {
      if (std::abs(a + b) > scale * (kLargestPairSum - 1)) safe = safe && obeys_pair_rule(rounded(a), rounded(b));
    });
    if (!safe) scale *= 1.0001F;
  }
  return scale;
}

void add_channel(QuantParams& params, std::span<const float> weights, std::int64_t paired_length, float least_scale) {
  // With neither weights nor a bias any scale is exact. An ordinary one is kinder to other tools.
  const bool empty = least_scale == 0 && std::ranges::all_of(weights, [](float weight) { return weight == 0; });
  least_scale = empty ? 1 : std::max(least_scale, kSmallestScale);
  if (params.type == ElementType::int8) {
    params.scales.push_back(symmetric_scale(weights, paired_length, least_scale));
    params.zero_points.push_back(0);
    return;
  }
  const auto [low, high] = std::ranges::minmax(weights);
  const float floor = std::min(low, 0.0F);
  const QuantParams channel = params_for_range({floor, std::max(high, floor + least_scale * 255)}, {params.type});
  params.scales.push_back(channel.scale());
  params.zero_points.push_back(channel.zero_point());
}

}  // namespace

qdq::ProductPlan quantize_product(const qdq::Product& product, float input_scale, WeightScheme scheme) {
  const Tensor& weight = product.weight();
  const Tensor* bias = product.bias ? product.bias->node->constant_input(product.bias->index) : nullptr;
  // Runtimes take a vector of scales only for a single matrix.
  const bool per_channel = scheme.per_channel && !(product.node->is("MatMul") && weight.rank() > 2);
  const std::size_t count = per_channel ? weight.shape()[product.layout.axis] : 1;

  // The groups of a ConvTranspose share their scales, so output channel c has scale c % count.
  std::vector<float> least_scales(count);
  for (std::size_t channel = 0; bias && channel < bias->size(); ++channel) {
    const double needed = std::abs(bias->values<float>()[channel]) / (input_scale * kLargestBias);
    least_scales[channel % count] = std::max(least_scales[channel % count], static_cast<float>(needed));
  }

  const Filters filters = filters_of(product);
  const std::size_t length = weight.size() / count;
  QuantParams params{.type = scheme.type, .axis = count > 1 ? static_cast<std::int64_t>(product.layout.axis) : 0};
  for (std::size_t i = 0; i < count; ++i) {
    add_channel(params, filters.rows.values<float>().subspan(i * length, length), filters.paired_length,
                least_scales[i]);
  }
  qdq::ProductPlan plan{.weight = {quantized(weight, params), params}};
  if (!bias) return plan;

  QuantParams bias_params{.type = ElementType::int32};
  for (std::size_t channel = 0; channel < (count > 1 ? bias->size() : 1); ++channel) {
    bias_params.scales.push_back(input_scale * params.scale(channel % count));
    bias_params.zero_points.push_back(0);
  }
  plan.bias = {quantized(*bias, bias_params), bias_params};
  return plan;
}

}  // namespace qfuse::calibrate
