#include "api/job/recipe.h"

#include "core/element_type.h"
#include "io/onnx_file.h"
#include "qdq/blocked.h"

namespace qfuse::job {
namespace {

/// With Pairing::channels, an even number of channels is paired as ONNX Runtime pairs a Conv's, and a depthwise filter
/// not at all. A ConvTranspose's rows do not hold its pairs side by side.
bool has_unknown_pairs(const qdq::Product& product) {
  if (product.is_matrix() || product.treatment != Treatment::integer) return false;
  const std::int64_t groups = product.groups(), channels = product.input_channels() / groups;
  const bool depthwise = channels == 1 && groups > 1 && groups == product.layout.channels;
  return product.node->is("ConvTranspose") || (!depthwise && channels % 2 != 0);
}

}  // namespace

Settings::Settings(const QuantizeOptions& options, bool has_data) : QuantizeOptions(options) {
  if (mode == Mode::automatic) mode = has_data ? Mode::calibrated : Mode::dynamic;
  symmetric = symmetric || (mode == Mode::calibrated && runtime().symmetric);
}

qdq::Placement Settings::place(const ir::Graph& graph, const qdq::Choices& choices) const {
  // Without activations to round, every layout is the same.
  const Target layout = mode == Mode::calibrated ? target : Target::onnxruntime;
  return qdq::place_quantizers(graph, {integer_io, layout, activation_type()}, choices);
}

bool Settings::mixes_activations() const {
  return runtime().layout == qdq::Layout::every_op && !reduce_range &&
         max_opset.value_or(qdq::kFirstBlockedOpset) >= qdq::kFirstBlockedOpset;
}

bool Settings::per_channel() const {
  return !per_tensor_weights && max_opset.value_or(io::kOldestWorkingOpset) >= io::kOldestWorkingOpset;
}

bool Settings::allows_dynamic() const {
  if (mode != Mode::calibrated) return mode == Mode::dynamic;
  return runtime().integer_ops && format != Format::fake_quant && activation_type() == ElementType::uint8 &&
         !symmetric && !reduce_range && !integer_io && per_channel() && weights != ElementType::int4;
}

bool Settings::needs_opset_21() const {
  return weights == ElementType::int4 || block_size || !is_8_bit(activation_type()) || mixes_activations() ||
         std::ranges::any_of(nodes, [](const NodeRule& rule) { return rule.weights == ElementType::int4; });
}

calibrate::WeightScheme Settings::scheme_for(const qdq::Product& product, const qdq::Choices& choices) const {
  constexpr int kDefaultBlockSize = 32;
  const qdq::NodeChoice choice = qdq::choice_for(choices, product.name());
  // Also for a target that pairs nothing, since its files are tried in ONNX Runtime, and parts may fall back to that.
  const bool paired = pair_rule && is_8_bit(choice.activations.value_or(activation_type()));
  const bool unknown_pairs = paired && runtime().pairing == qdq::Pairing::channels && has_unknown_pairs(product);
  calibrate::WeightScheme scheme{choice.weights.value_or(weights), per_channel(), seven_bit_weights || unknown_pairs,
                                 paired};
  // A layer that was widened from 4 bits does well with one scale per channel, which is smaller.
  const bool blocked = scheme.type == ElementType::int4 || (block_size && scheme.type == weights);
  if (mode == Mode::weights && blocked && per_channel() && product.treatment == Treatment::relaxed &&
      product.is_matrix() && product.weight().rank() == 2)
    scheme.block_size = block_size.value_or(kDefaultBlockSize);
  return scheme;
}

}  // namespace qfuse::job
