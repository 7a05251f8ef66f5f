#include "runtime/lowering.h"

#include "core/convert.h"
#include "core/element_type.h"
#include "core/memory.h"
#include "ir/op_facts.h"
#include "ir/tidy.h"
#include "qdq/folded_weights.h"
#include "qdq/fusion.h"
#include "qdq/quantizer_nodes.h"
#include "runtime/chains.h"
#include "runtime/decoder_steps.h"
#include "runtime/fold_constants.h"
#include "runtime/image_steps.h"
#include "runtime/integer_groups.h"
#include "runtime/layer_steps.h"
#include "runtime/registry.h"
#include "runtime/size_steps.h"
#include "runtime/transformer_steps.h"

namespace qfuse::runtime {
namespace {

/// A pointwise `function`, if any, of the DQ's output, which is multiplied by that output again if `gated`.
struct Curve {
  const ir::Node* dequantize = nullptr;
  const ir::Node* function = nullptr;
  bool gated = false;

  Tensor operator()(const Tensor& arguments) const {
    if (!function) return arguments;
    std::vector<const Tensor*> inputs{&arguments};
    for (std::size_t i = 1; i < function->inputs().size(); ++i) inputs.push_back(function->constant_input(i));
    Tensor results = evaluate(*function, inputs)[0].clone();
    if (gated) {
      const std::span<float> gates = results.values<float>();
      std::ranges::transform(arguments.values<float>(), gates, gates.begin(), std::multiplies());
    }
    return results;
  }
};

/// Without a DQ if the node ends no curve.
Curve curve_ending_in(const ir::Node& node) {
  if (qdq::is_dequantize(node)) return {&node};
  if (is_pointwise(node)) return {qdq::dequantize_of(node.input(0)), &node};
  if (!node.is("Mul")) return {};
  for (const std::size_t side : {0, 1}) {
    const ir::Node *plain = qdq::dequantize_of(node.input(side)), *gate = node.input(1 - side)->producer();
    const ir::Node* gated = plain && gate && is_pointwise(*gate) ? qdq::dequantize_of(gate->input(0)) : nullptr;
    // Some tools give each reader its own copy of a DQ.
    if (gated && gated->input(0) == plain->input(0) && qdq::activation_params(gated) == qdq::activation_params(plain))
      return {plain, gate, true};
  }
  return {};
}

bool takes_clamp(const ir::Node& node) {
  return node.is("Conv") || node.is("QLinearConv") || node.is("QLinearConvTranspose", kPrivate);
}

/// An op that computes 16-bit floats in float32 would otherwise widen its constants on every call.
ir::Outcome widen_half_constants(const ir::Node& node) {
  const auto is_half_variable = [](const ir::Value* input) {
    return input && !input->constant() && is_half(input->type.element);
  };
  const OpEntry* entry = find_op(node);
  if (!entry || entry->takes_half || std::ranges::none_of(node.inputs(), is_half_variable)) return ir::no_match;
  for (std::size_t index = 0; index < node.inputs().size(); ++index) {
    const Tensor* constant = node.constant_input(index);
    if (!constant || !is_half(constant->type())) continue;
    const ir::Value& value = *node.input(index);
    ir::Patch patch;
    const ir::Value* wide =
        patch.constant(value.name(), stored_like(*constant, converted(*constant, ElementType::float32)));
    // All layers may share one table.
    for (const auto [reader, place] : value.uses()) {
      const bool is_alike =
          reader->is(node.op(), node.domain()) && std::ranges::any_of(reader->inputs(), is_half_variable);
      if (is_alike) patch.set_input(*reader, place, wide);
    }
    return patch;
  }
  return ir::no_match;
}

}  // namespace

bool is_pointwise(const ir::Node& node) {
  // Elements that share a byte cannot be transposed.
  if (node.is("Cast")) return bits_of(static_cast<ElementType>(node.integer("to", 0))) >= 8;
  if (std::ranges::none_of(unary_ops(), [&](const OpEntry& entry) { return node.is(entry.op, entry.domain); }))
    return false;
  return std::all_of(node.inputs().begin() + 1, node.inputs().end(), [](const ir::Value* input) {
    return !input || (input->constant() && input->constant()->size() == 1);
  });
}

ir::Outcome move_clamp_behind_quantize(const ir::Node& quantize) {
  const ir::Node* clamp = qdq::is_quantize(quantize) && quantize.input(0) ? quantize.input(0)->producer() : nullptr;
  const std::optional<Range> bounds = clamp ? ir::clamp_bounds(*clamp) : std::nullopt;
  const std::optional<QuantParams> params = bounds ? qdq::activation_params(&quantize) : std::nullopt;
  if (!bounds || !params) return ir::no_match;
  ir::Patch patch;
  ir::NodeSpec early = quantize.spec();
  early.inputs[0] = clamp->input(0);
  const ir::Value* integers = patch.compute(quantize.output()->name(), std::move(early), quantize.output()->type);
  const auto bound = [&](float value) {
    return patch.constant("bound", converted(scalar_tensor(params->quantize(value)), params->type));
  };
  patch.add({.op = "Clip",
             .inputs = {integers, bound(bounds->min), bound(bounds->max)},
             .outputs = quantize.outputs(),
             .name = clamp->name()});
  return patch;
}

ir::Outcome tabulate(const ir::Node& quantize) {
  const ir::Node* last = qdq::is_quantize(quantize) && quantize.input(0) ? quantize.input(0)->producer() : nullptr;
  const Curve curve = last ? curve_ending_in(*last) : Curve{};
  if (!curve.dequantize) return ir::no_match;
  const std::optional<QuantParams> from = qdq::activation_params(curve.dequantize);
  const std::optional<QuantParams> to = qdq::activation_params(&quantize);
  if (!from || !to) return ir::no_match;
  ir::Patch patch;
  ir::NodeSpec table = table_node(curve.dequantize->input(0), *from, *to, curve, patch);
  table.outputs = quantize.outputs();
  table.name = last->name();
  patch.add(std::move(table));
  return patch;
}

ir::Outcome fuse_clamp_into_conv(const ir::Node& clamp) {
  const std::optional<Range> bounds = ir::clamp_bounds(clamp);
  const ir::Node* conv = bounds && clamp.input(0)->sole_consumer() ? clamp.input(0)->producer() : nullptr;
  if (!bounds || !conv || !takes_clamp(*conv)) return ir::no_match;
  if (conv->spec().attributes.contains(kClampMin) || !(bounds->min <= bounds->max)) return ir::no_match;
  ir::NodeSpec spec = conv->spec();
  spec.attributes[kClampMin] = bounds->min;
  spec.attributes[kClampMax] = bounds->max;
  spec.outputs = clamp.outputs();
  return ir::replacement_node(std::move(spec));
}

void lower(ir::Model& model) {
  ir::rewrite(model, {qdq::fold_weight, fold_constants});
  ir::rewrite(model, {qdq::drop_redundant_clamp, move_clamp_behind_quantize, qdq::cancel_requantize});
  ir::rewrite(model, {fuse_decomposed_norm, fuse_decomposed_activation, ir::gather_hard_sigmoid, widen_weight});
  ir::rewrite(model, {tile_conv_transpose});
  ir::rewrite(model, {qdq::fuse_group, fuse_private_group});
  // The Qs that move up may complete further groups.
  ir::rewrite(model, {compute_before_moving, qdq::drop_redundant_clamp, qdq::cancel_requantize});
  ir::rewrite(model, {qdq::fuse_group, gather_shuffled_channels});
  ir::rewrite(model,
              {tabulate, fuse_clamp_into_conv, keep_weights_packed, fuse_row_peaks, fuse_scales, scale_conv_sums});
  ir::rewrite(model, {fold_dequantize, fold_constants, fuse_bias, absorb_quantizer});
  keep_channels_last(model);
  ir::rewrite(model, {gather_sizes, fold_constants, fuse_rotation, choose_before_slicing});
  ir::rewrite(model, {fuse_attention, share_repeated_heads, append_in_attention, join_products});
  merge_repeated_nodes(model);
  ir::rewrite(model, {repeat_depthwise_inputs, join_hard_swish, fuse_row_rounding, allow_short_products});
  ir::rewrite(model, {join_chain});
  ir::rewrite(model, {chain_to_product});
  ir::rewrite(model, {widen_half_constants});
}

}  // namespace qfuse::runtime
