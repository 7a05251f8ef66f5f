#include "core/pair_rule.h"
#include "core/shape.h"
#include "targets/operands.h"

namespace qfuse::targets {
namespace {

/// Any layer's weight as [blocks, inputs, outputs, taps], where one sum runs over the inputs and the taps.
struct Filters {
  std::span<const std::int8_t> values;
  std::int64_t blocks, inputs, outputs, taps;
};

Filters filters_of(const ir::Node& layer, const Tensor& weight) {
  const Shape& shape = weight.shape();
  const std::size_t rank = weight.rank();
  const auto values = weight.values<std::int8_t>();
  if (layer.is("ConvTranspose")) {
    const std::int64_t groups = layer.integer("group", 1);
    if (groups < 1 || shape[0] % groups != 0) fail_input("{} groups do not divide {} input channels", groups, shape[0]);
    return {values, groups, shape[0] / groups, shape[1], element_count(shape, 2, rank)};
  }
  if (layer.op().ends_with("Conv") || layer.integer("transB", 0) != 0)
    return {values, shape[0], shape[1], 1, element_count(shape, 2, rank)};
  return {values, element_count(shape, 0, rank - 2), shape[rank - 2], shape[rank - 1], 1};
}

/// Walks each filter tap by tap, and within a tap channel by channel. A pair may span two taps only if `across_taps`.
bool breaks_pair_rule(const Filters& filters, bool across_taps) {
  const auto [values, blocks, inputs, outputs, taps] = filters;
  for (std::int64_t block = 0; block < blocks; ++block) {
    const auto start = [&](std::int64_t k) {
      return (block * filters.inputs + k % filters.inputs) * filters.outputs * filters.taps + k / filters.inputs;
    };
    for (std::int64_t k = 0; k + 1 < inputs * taps; k += 2) {
      if (!across_taps && (k + 1) % inputs == 0) ++k;
      if (k + 1 >= inputs * taps) break;
      const std::int64_t first = start(k), second = start(k + 1);
      for (std::int64_t output = 0; output < outputs; ++output) {
        if (!obeys_pair_rule(values[first + output * taps], values[second + output * taps])) return true;
      }
    }
  }
  return false;
}

}  // namespace

Verdict saturation(const ir::Node& layer, const Tensor* weight, Pairing pairing) {
  if (pairing == Pairing::none || !weight || weight->type() != ElementType::int8) return std::nullopt;
  if (weight->rank() < 2 || weight->size() == 0) return std::nullopt;
  // Depthwise kernels widen their products first.
  const bool is_conv = layer.op().ends_with("Conv");
  if (is_conv && is_depthwise(layer, weight->shape())) return std::nullopt;

  const Filters filters = filters_of(layer, *weight);
  const bool reads_rgb = is_conv && filters.inputs == 3 && layer.integer("group", 1) == 1;
  if (pairing == Pairing::channels && filters.inputs % 2 != 0 && (is_conv || layer.is("ConvTranspose")) && !reads_rgb) {
    if (std::ranges::all_of(filters.values, [](std::int8_t value) { return obeys_pair_rule(value, value); }))
      return std::nullopt;
    return Problem{Fault::saturates,
                   text("with an odd number of input channels any two weights may be paired, and some exceed {}",
                        kLargestPairSum / 2)};
  }
  if (!breaks_pair_rule(filters, pairing == Pairing::filter)) return std::nullopt;
  return Problem{Fault::saturates,
                 text("its kernel adds products in pairs, in 16 bits, and some pairs of weights sum to more than {}",
                      kLargestPairSum)};
}

}  // namespace qfuse::targets
