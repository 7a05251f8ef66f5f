#include "pipeline/settings.h"

#include "core/element_type.h"
#include "io/model_access.h"
#include "io/onnx_file.h"
#include "ir/patterns.h"
#include "options/check.h"
#include "qdq/stored_once.h"

namespace qfuse::pipeline {
namespace {

/// With Pairing::channels, an even number of channels is paired as ONNX Runtime pairs a Conv's, and a depthwise filter
/// not at all. A ConvTranspose's rows do not hold its pairs side by side.
bool has_unknown_pairs(const qdq::Layer& layer) {
  if (layer.is_matrix() || layer.treatment != Treatment::integer) return false;
  const std::int64_t groups = layer.groups(), channels = layer.input_channels() / groups;
  const bool depthwise = channels == 1 && groups > 1 && groups == layer.layout.channels;
  return layer.node->is("ConvTranspose") || (!depthwise && channels % 2 != 0);
}

bool is_mostly_matrices(const ir::Graph& graph) {
  constexpr std::size_t kMatricesPerFilter = 3;
  std::size_t in_matrices = 0, in_filters = 0;
  for (const ir::Value* value : qdq::constants_in(graph)) {
    const Tensor& tensor = *value->constant();
    if (is_floating(tensor.type()) && tensor.rank() > 1)
      (tensor.rank() == 2 ? in_matrices : in_filters) += tensor.size();
  }
  return in_matrices > kMatricesPerFilter * in_filters;
}

}  // namespace

Settings::Settings(const QuantizeOptions& options, bool has_data) : QuantizeOptions(options) {
  chose_mode = mode == Mode::automatic;
  const bool needs_floats = has_narrow_weights() && (block_size || !has_data || runtime().blocks.define_narrow);
  const bool is_float8_alone = is_floating(weights) && !activations;
  if (chose_mode && (max_size || needs_floats || is_float8_alone || runtime().weights_only)) mode = Mode::weights;
  if (mode == Mode::automatic) mode = has_data ? Mode::calibrated : Mode::dynamic;
  symmetric = symmetric || (mode == Mode::calibrated && (runtime().symmetric || is_floating(activation_type())));
}

Settings Settings::for_model(const Model& model) const {
  const ir::Graph& graph = ModelAccess::ir(model).graph();
  // With a bar to hold, the guard decides. Whoever names the mode gets just that.
  const bool is_for_4_bits = has_narrow_weights() && chose_mode && !min_sqnr && !max_drop && min_integer == 0 &&
                             per_channel() && !options::option_for_static_mode(*this) && format != Format::fake_quant;
  Settings settled = *this;
  settled.packs =
      runtime().integer_ops && (max_size || (is_for_4_bits && ir::has_attention(graph))) && is_mostly_matrices(graph);
  if (settled.packs) settled.mode = Mode::weights;
  return settled;
}

qdq::Placement Settings::place(const ir::Graph& graph, const qdq::Choices& choices) const {
  const qdq::PlacementOptions options{integer_io, activation_type()};
  // Without activations to round, every layout is the same.
  if (mode != Mode::calibrated) return place_quantizers(graph, options, choices);
  // Only TensorRT has kernels for float8.
  if (is_floating(activation_type()))
    return place_quantizers(graph, options, choices, targets::spec_of(Target::tensorrt).layout);
  return runtime().place ? runtime().place(graph, options, choices)
                         : place_quantizers(graph, options, choices, runtime().layout);
}

bool Settings::mixes_activations() const {
  return runtime().rounds_every_op() && !reduce_range &&
         max_opset.value_or(formats::kFirstBlockedOpset) >= formats::kFirstBlockedOpset;
}

bool Settings::per_channel() const {
  return !per_tensor_weights && max_opset.value_or(io::kOldestWorkingOpset) >= io::kOldestWorkingOpset;
}

bool Settings::allows_dynamic() const {
  if (mode != Mode::calibrated) return mode == Mode::dynamic;
  return runtime().integer_ops && format != Format::fake_quant && activation_type() == ElementType::uint8 &&
         !symmetric && !reduce_range && !integer_io && per_channel() && !has_narrow_weights();
}

bool Settings::needs_opset_21() const {
  const auto is_new = [](ElementType type) {
    return formats::number_format(type).first_opset >= formats::kFirstBlockedOpset;
  };
  return is_sized() || runtime().weights_only || is_new(weights) || block_size || !is_8_bit(activation_type()) ||
         mixes_activations() ||
         std::ranges::any_of(nodes, [&](const NodeRule& rule) { return rule.weights && is_new(*rule.weights); });
}

std::int64_t Settings::block_size_for(std::int64_t inputs, ElementType type) const {
  constexpr std::int64_t kForBytes = 128;  // finer blocks gain little with 8 bits
  const targets::Blocks& blocks = runtime().blocks;
  std::int64_t size = block_size.value_or(formats::number_format(type).is_narrow() ? blocks.usual_size : kForBytes);
  while (blocks.whole && inputs % size != 0) size /= 2;
  return size >= blocks.least_size ? size : 0;
}

formats::WeightFormat Settings::weight_format(const qdq::Layer& layer, const qdq::Choices& choices) const {
  const qdq::NodeChoice choice = qdq::choice_for(choices, layer.name());
  // Also for a target that pairs nothing, since its files are tried in ONNX Runtime, and parts may fall back to that.
  const bool paired = pair_rule && is_8_bit(choice.activations.value_or(activation_type()));
  const bool unknown_pairs = paired && runtime().pairing == targets::Pairing::channels && has_unknown_pairs(layer);
  formats::WeightFormat stored{choice.weights.value_or(weights), per_channel(), seven_bit_weights || unknown_pairs,
                               paired};
  if (stored.type == ElementType::int8) stored.used_bits = choice.used_bits;
  // A layer that was widened does well with one scale per channel, which is smaller.
  const bool blocked = stored.number().is_narrow() || (block_size && stored.type == weights) || runtime().weights_only;
  if (mode == Mode::weights && blocked && per_channel() && layer.treatment == Treatment::relaxed && layer.is_matrix() &&
      layer.weight().rank() == 2)
    stored.block_size = block_size_for(layer.input_channels(), stored.type);
  stored.symmetric = runtime().symmetric;
  if (stored.number().is_narrow() && stored.block_size == 0 && runtime().blocks.define_narrow)
    stored.type = formats::kWidened;
  return stored;
}

}  // namespace qfuse::pipeline
