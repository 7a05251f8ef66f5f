#include "calibrate/equalize/norms.h"

#include "calibrate/equalize/channel_map.h"
#include "core/convert.h"
#include "ir/op_traits.h"

namespace qfuse::calibrate {
namespace {

std::vector<float> vector_operand(const ir::Node& node, std::size_t channels) {
  for (const std::size_t index : {1, 0}) {
    const Tensor* constant = ir::float_constant(node, index);
    if (constant && constant->size() == channels) return to_vector<float>(*constant);
  }
  return {};
}

/// How far each channel of a norm's output reaches. Empty if the value is none.
std::vector<float> reach_of(const MappedValue& mapped, const ChannelMap& map, ir::Values& chain) {
  const std::size_t channels = mapped.factors.size();
  const ir::Node* norm = mapped.value->producer();
  std::vector<float> bias(channels);
  chain = {mapped.value};
  if (norm->is("Add") && !vector_operand(*norm, channels).empty()) {
    bias = vector_operand(*norm, channels);
    chain.push_back(norm->input(norm->constant_input(0) ? 1 : 0));
    norm = map.find(chain.back()) ? chain.back()->producer() : nullptr;
  } else if (has_trait(*norm, ir::kCentres) && ir::float_constant(*norm, 2)) {
    bias = to_vector<float>(*norm->constant_input(2));
  }
  if (!norm || !(has_trait(*norm, ir::kNormalizesRows) || norm->is("Mul"))) return {};
  const auto absorbs = [&](const ir::Value* input) {
    return map.find(input) && map.find(input)->absorbers.contains(norm);
  };
  if (std::ranges::any_of(norm->inputs(), absorbs)) return {};
  std::vector<float> reach = vector_operand(*norm, channels);
  for (std::size_t channel = 0; channel < reach.size(); ++channel)
    reach[channel] = std::hypot(3 * reach[channel], bias[channel]);
  return reach;
}

}  // namespace

std::vector<ScaledValue> equalize_after_norms(const ir::Graph& graph, const qdq::Placement& placement) {
  constexpr float kLeastOutlier = 2, kStrength = 0.75F;
  const ChannelMap map = map_channels(graph, placement, {});
  std::unordered_set<const ir::Node*> dynamic;
  for (const qdq::Layer& layer : placement.layers) {
    if (qdq::is_dynamic(layer.treatment)) dynamic.insert(layer.node);
  }
  std::vector<ScaledValue> result;
  for (const MappedValue& mapped : map.values) {
    const auto is_dynamic = [&](const ir::Node* absorber) { return dynamic.contains(absorber); };
    if (!mapped.native || mapped.absorbers.empty() || !std::ranges::all_of(mapped.absorbers, is_dynamic) ||
        map.frozen[mapped.factors[0]])
      continue;
    ir::Values chain;
    std::vector<float> scales = reach_of(mapped, map, chain), sorted = scales;
    std::ranges::sort(sorted);
    const float median = sorted.empty() ? 0 : sorted[sorted.size() / 2];
    if (!(median > 0 && sorted.back() > kLeastOutlier * median && std::isfinite(sorted.back()))) continue;
    for (float& scale : scales) scale = std::pow(std::max(scale / median, 1.0F), kStrength);
    for (auto value = chain.rbegin(); value != chain.rend(); ++value)
      result.push_back(describe(*map.find(*value), scales));
  }
  return result;
}

}  // namespace qfuse::calibrate
