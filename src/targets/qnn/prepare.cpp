#include "core/convert.h"
#include "ir/op_facts.h"
#include "ir/patterns.h"
#include "runtime/transformer_steps.h"
#include "targets/qnn/masks.h"
#include "targets/qnn/target.h"

namespace qfuse::targets::qnn {
namespace {

/// The standard op needs a scale, and operands of the shape that it normalizes.
ir::Outcome fuse_layer_norm(const ir::Node& last) {
  const auto match = ir::match_normalization(last);
  if (!match || !match->centres || !match->scale || match->axis != -1) return ir::no_match;
  const Tensor& scale = *match->scale->constant();
  const bool plain =
      scale.rank() == 1 && scale.size() > 1 && (!match->bias || match->bias->constant()->shape() == scale.shape());
  return plain ? runtime::fuse_decomposed_norm(last) : ir::no_match;
}

ir::Outcome fuse_gelu(const ir::Node& last) {
  const auto match = ir::match_activation(last);
  return match && match->function != ir::Activation::silu ? runtime::fuse_decomposed_activation(last) : ir::no_match;
}

ir::Outcome expand_batch_norm(const ir::Node& norm) {
  if (!norm.is("BatchNormalization") || norm.outputs().size() != 1 || norm.input(0)->rank().value_or(0) < 2)
    return ir::no_match;
  std::array<std::vector<float>, 4> operands;
  for (std::size_t index = 0; index < operands.size(); ++index) {
    const Tensor* constant = ir::float_constant(norm, index + 1);
    if (!constant || constant->size() != norm.constant_input(1)->size()) return ir::no_match;
    operands[index] = to_vector<float>(*constant);
  }
  auto& [factors, offsets, means, variances] = operands;
  for (std::size_t channel = 0; channel < factors.size(); ++channel) {
    factors[channel] /= std::sqrt(variances[channel] + norm.attribute("epsilon", 1e-5F));
    offsets[channel] -= means[channel] * factors[channel];
  }
  Shape shape(norm.input(0)->rank().value_or(2) - 1, 1);
  shape[0] = std::ssize(factors);
  ir::Patch patch;
  const std::string& name = norm.output()->name();
  const ir::Value* factor = patch.constant(name + "_factors", vector_tensor(factors).reshaped(shape));
  const ir::Value* scaled = patch.compute(
      name + "_scaled", {.op = "Mul", .inputs = {norm.input(0), factor}, .name = norm.name()}, norm.output()->type);
  patch.add({.op = "Add",
             .inputs = {scaled, patch.constant(name + "_offsets", vector_tensor(offsets).reshaped(shape))},
             .outputs = norm.outputs()});
  return patch;
}

}  // namespace

void prepare(ir::Model& model) {
  constexpr std::int64_t kFirstWithLayerNorm = 17, kFirstWithGelu = 20;
  if (model.opset() >= kFirstWithLayerNorm) ir::rewrite(model, {fuse_layer_norm});
  if (model.opset() >= kFirstWithGelu) ir::rewrite(model, {fuse_gelu});
  ir::rewrite(model, {expand_batch_norm});
  soften_masks(model);
}

}  // namespace qfuse::targets::qnn
