#include "api/job/recipe.h"

#include "io/onnx_file.h"

namespace qfuse::job {

Settings::Settings(const QuantizeOptions& options, bool has_data) : QuantizeOptions(options) {
  if (mode == Mode::automatic) mode = has_data ? Mode::calibrated : Mode::dynamic;
}

bool Settings::per_channel() const {
  return !per_tensor_weights && max_opset.value_or(io::kOldestWorkingOpset) >= io::kOldestWorkingOpset;
}

bool Settings::allows_dynamic() const {
  if (mode != Mode::calibrated) return mode == Mode::dynamic;
  return format != Format::fake_quant && activations == ElementType::uint8 && !symmetric && !reduce_range &&
         !integer_io && per_channel() && weights != ElementType::int4;
}

bool Settings::needs_opset_21() const {
  return weights == ElementType::int4 || block_size ||
         std::ranges::any_of(nodes, [](const NodeRule& rule) { return rule.weights == ElementType::int4; });
}

calibrate::WeightScheme Settings::scheme_for(const qdq::Product& product, const qdq::Choices& choices) const {
  constexpr int kDefaultBlockSize = 32;
  calibrate::WeightScheme scheme{qdq::choice_for(choices, product.name()).weights.value_or(weights), per_channel(),
                                 seven_bit_weights};
  // A layer that was widened from 4 bits does well with one scale per channel, which is smaller.
  const bool blocked = scheme.type == ElementType::int4 || (block_size && scheme.type == weights);
  if (mode == Mode::weights && blocked && per_channel() && product.treatment == Treatment::relaxed &&
      product.is_matrix() && product.weight().rank() == 2)
    scheme.block_size = block_size.value_or(kDefaultBlockSize);
  return scheme;
}

}  // namespace qfuse::job
