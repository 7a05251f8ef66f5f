#include "targets/onnxruntime/optimizer.h"

#include "core/convert.h"
#include "core/element_type.h"
#include "io/onnx_file.h"
#include "ir/known_shapes.h"
#include "ir/queries.h"
#include "ir/tidy.h"
#include "runtime/fold_constants.h"
#include "targets/operands.h"

namespace qfuse::targets::onnxruntime {
namespace {

std::vector<const ir::Node*> nodes_of(const ir::Model& model) {
  std::vector<const ir::Node*> nodes;
  ir::for_each_node(model.graph(), [&](const ir::Node& node) { nodes.push_back(&node); });
  return nodes;
}

bool is_neutral(const ir::Node& node, std::size_t index) {
  const bool adds = node.is("Add") || (node.is("Sub") && index == 1);
  const bool scales = node.is("Mul") || (node.is("Div") && index == 1);
  const Tensor* operand = adds || scales ? node.constant_input(index) : nullptr;
  return operand && operand->size() == 1 && node.input(1 - index)->rank() >= operand->rank() &&
         to_scalar<float>(*operand) == (adds ? 0.0F : 1.0F);
}

/// It keeps a Sum of one operand, which is what makes that a workaround.
ir::Outcome drop_no_op(const ir::Node& node) {
  if (node.is("Identity") || node.is("Cast") || node.is("Dropout")) return ir::drop_no_op(node);
  if (!node.output() || node.output()->is_graph_output()) return ir::no_match;
  if (node.is("Expand") && node.constant_input(1) && ir::static_shape(*node.input(0)) &&
      ir::static_shape(*node.input(0)) == ir::static_shape(*node.output()))
    return ir::bypass(node);
  for (const std::size_t index : {0, 1}) {
    if (!is_neutral(node, index)) continue;
    ir::Patch patch;
    patch.replace(*node.output(), *node.input(1 - index));
    return patch;
  }
  return ir::no_match;
}

ir::Outcome merge_into_conv(const ir::Node& node) {
  const ir::Value* input = node.input(0);
  if (!input || !input->sole_consumer()) return ir::no_match;
  if (node.is("Conv")) return ir::fold_pad_into_conv(node);
  return input->produced_by("Conv") ? ir::fold_channel_affine(node) : ir::no_match;
}

/// Each reader of a DQ gets a copy of its own, and a graph output keeps the original.
ir::Outcome copy_shared_dequantize(const ir::Node& node) {
  ir::Patch patch;
  bool copied = false;
  for (std::size_t index = 0; index < node.inputs().size(); ++index) {
    const ir::Node* dequantize = dequantize_before(node, index);
    if (!dequantize || dequantize->output()->sole_consumer()) continue;
    ir::NodeSpec copy = dequantize->spec();
    copy.name = dequantize->display_name();
    patch.set_input(node, index, patch.compute(copy.name, copy, node.input(index)->type));
    copied = true;
  }
  return copied ? ir::Outcome(std::move(patch)) : ir::no_match;
}

std::optional<QuantParams> stated_params(const ir::Node& quantizer) {
  return quantizer.input(2) && is_per_tensor(quantizer) ? qdq::constant_params(quantizer) : std::nullopt;
}

QuantParams common_range(const QuantParams& first, const QuantParams& second) {
  if (first == second) return first;
  const IntegerRange limits = limits_of(first.type);
  const auto real = [](const QuantParams& params, std::int32_t integer) {
    return static_cast<float>(integer - params.zero_point()) * params.scale();
  };
  const Range range{std::max(real(first, limits.min), real(second, limits.min)),
                    std::min(real(first, limits.max), real(second, limits.max))};
  return params_for_range(range, {.type = first.type});
}

/// Q, DQ, Q, DQ of one type -> Q, DQ over the range that both pairs cover.
ir::Outcome merge_double_pair(const ir::Node& second) {
  const ir::Node* middle = qdq::is_quantize(second) ? dequantize_before(second, 0) : nullptr;
  const ir::Node* first = middle && middle->output()->sole_consumer() && middle->input(0)->sole_consumer()
                              ? middle->input(0)->producer()
                              : nullptr;
  if (!first || !qdq::is_quantize(*first) || second.output()->is_graph_output()) return ir::no_match;
  const std::optional<QuantParams> outer = stated_params(*first), inner = stated_params(second);
  if (!outer || !inner || outer->type != inner->type || outer != stated_params(*middle)) return ir::no_match;
  std::vector<const ir::Node*> kept{first};
  for (const ir::Use& use : second.output()->uses()) {
    if (!qdq::is_dequantize(*use.node) || stated_params(*use.node) != inner) return ir::no_match;
    kept.push_back(use.node);
  }
  const QuantParams merged = common_range(*outer, *inner);
  ir::Patch patch;
  const ir::Value *scale = patch.constant("scale", scale_tensor(merged)),
                  *zero_point = patch.constant("zero_point", zero_point_tensor(merged));
  for (const ir::Node* node : kept) {
    patch.set_input(*node, 1, scale);
    patch.set_input(*node, 2, zero_point);
  }
  patch.replace(*second.output(), *first->output());
  return patch;
}

/// Small constants count by their value, but only in some types, and a zero point's is not among them.
std::string identity_of(const ir::Value* value) {
  using enum ElementType;
  constexpr std::size_t kLargestShared = 8;
  constexpr ElementType kShared[] = {float32, float16, int32, int64};
  const Tensor* constant = value ? value->constant() : nullptr;
  if (!constant || constant->size() > kLargestShared || std::ranges::count(kShared, constant->type()) == 0)
    return text("{}", static_cast<const void*>(value));
  return text("{} {}: {}", constant->type(), listed(constant->shape()), listed(to_vector<double>(*constant)));
}

/// Equal for nodes that compute the same. Empty for one that is never merged.
std::string identity_of(const ir::Node& node) {
  if (qdq::is_dequantize(node) || !node.subgraphs().empty() || ir::draws_random_numbers(node)) return "";
  if (node.outputs().size() != 1 || !node.output() || node.output()->is_graph_output()) return "";
  std::string key = text("{} {} {}", static_cast<const void*>(&node.graph()), node.domain(), node.op());
  for (const ir::Value* input : node.inputs()) key += ";" + identity_of(input);
  for (const auto& [name, attribute] : node.spec().attributes) {
    key += ";" + name + "=";
    if (const auto* integer = std::get_if<std::int64_t>(&attribute)) {
      key += text("{}", *integer);
    } else if (const auto* number = std::get_if<float>(&attribute)) {
      key += text("{}", *number);
    } else if (const auto* integers = std::get_if<Shape>(&attribute)) {
      key += listed(*integers);
    } else if (const auto* word = std::get_if<std::string>(&attribute)) {
      key += *word;
    } else {
      return "";
    }
  }
  return key;
}

void merge_equal_nodes(ir::Model& model) {
  std::unordered_map<std::string, const ir::Node*> seen;
  for (const ir::Node* node : nodes_of(model)) {
    std::string key = identity_of(*node);
    if (key.empty()) continue;
    const auto [earlier, is_new] = seen.try_emplace(std::move(key), node);
    if (!is_new) model.redirect_uses(*node->output(), *earlier->second->output());
  }
  model.compact();
}

bool lets_pairs_through(const ir::Node& node) {
  constexpr std::string_view kOps[] = {"MaxPool", "Reshape", "Slice", "Squeeze", "Transpose", "Unsqueeze"};
  return is_any_of(node, kOps);
}

bool can_be_copied(const ir::Node* quantizer) {
  return quantizer && is_per_tensor(*quantizer) && quantizer->constant_input(1) &&
         (!quantizer->input(2) || quantizer->constant_input(2));
}

/// Puts a Q and a DQ with the parameters of `like` behind the producer of `value`, whose output keeps its name.
void insert_pair(ir::Model& model, const ir::Value& value, const ir::Node& like, const ir::Node& mover) {
  constexpr std::int64_t kFirstOpsetWithOutputType = 21;
  const ir::Node& producer = *value.producer();
  const ElementType type = integer_type(like);
  const ir::Value *real = model.add_value(value.name(), value.type),
                  *integers = model.add_value(value.name(), {type, value.type.shape});
  model.set_output(producer, std::ranges::find(producer.outputs(), &value) - producer.outputs().begin(), real);
  model.swap_names(value, *real);
  ir::Attributes stated{{kStoredOp, mover.op()}};
  const bool states_type = qdq::is_quantize(like) ? like.integer("output_dtype", 0) != 0
                                                  : like.domain().empty() && model.opset() >= kFirstOpsetWithOutputType;
  if (states_type || !like.input(2)) stated["output_dtype"] = static_cast<std::int64_t>(type);
  const ir::Node& quantize = model.insert_after(
      producer, {"QuantizeLinear", {real, like.input(1), like.input(2)}, {integers}, stated, "", mover.display_name()});
  model.insert_after(
      quantize, {"DequantizeLinear", {integers, like.input(1), like.input(2)}, {&value}, {}, "", like.display_name()});
}

/// It completes data movement with a pair on its other side: before it if a Q follows, or else after it.
void propagate_pairs(ir::Model& model) {
  std::vector<const ir::Node*> movers = nodes_of(model);
  std::erase_if(movers, [](const ir::Node* node) { return !lets_pairs_through(*node); });
  for (auto mover = movers.rbegin(); mover != movers.rend(); ++mover) {
    const ir::Node* quantize = qdq::quantize_of((*mover)->output());
    const ir::Value& input = *(*mover)->input(0);
    if (can_be_copied(quantize) && input.producer() && input.sole_consumer() && !qdq::dequantize_of(&input))
      insert_pair(model, input, *quantize, **mover);
  }
  for (const ir::Node* mover : movers) {
    const ir::Node* dequantize = dequantize_before(*mover, 0);
    if (!can_be_copied(dequantize) || dequantize->constant_input(0)) continue;
    if (std::ranges::none_of(mover->output()->uses(), [](const ir::Use& use) { return qdq::is_quantize(*use.node); }))
      insert_pair(model, *mover->output(), *dequantize, *mover);
  }
}

/// Without a stated order it cannot tell where a weight's axis of scales goes.
ir::Outcome fold_stated_transpose(const ir::Node& node) {
  const ir::Node* dequantize = dequantize_before(node, 0);
  if (!dequantize || (!is_per_tensor(*dequantize) && !node.spec().attributes.contains("perm"))) return ir::no_match;
  return fold_weight_transpose(node);
}

ir::Outcome drop_clamp(const ir::Node& clamp) {
  return is_redundant_clamp(clamp) ? ir::Outcome(ir::bypass(clamp)) : ir::no_match;
}

ir::Outcome shift_to_uint8(const ir::Node& quantize) {
  constexpr int kShift = 128;
  const Tensor* zero_point = qdq::is_quantize(quantize) ? quantize.constant_input(2) : nullptr;
  if (!zero_point || zero_point->type() != ElementType::int8 || zero_point->size() != 1) return ir::no_match;
  const ir::Node* reader = quantize.output()->sole_consumer();
  if (!reader || !qdq::is_dequantize(*reader)) return ir::no_match;
  const Tensor* other = reader->constant_input(2);
  if (reader->input(2) && (!other || other->size() != 1)) return ir::no_match;
  const auto offset = to_scalar<std::int32_t>(*zero_point);
  if (offset != (other ? to_scalar<std::int32_t>(*other) : 0)) return ir::no_match;
  ir::Patch patch;
  const ir::Value* shifted = patch.constant("zero_point", scalar_tensor(static_cast<std::uint8_t>(offset + kShift)));
  patch.set_input(quantize, 2, shifted);
  patch.set_input(*reader, 2, shifted);
  return patch;
}

}  // namespace

void resolve_constants(ir::Model& model) {
  // A round gets past one computed shape on each path, and a transformer has a few of them in each layer.
  constexpr int kMostRounds = 200;
  for (int round = 0; round < kMostRounds; ++round) {
    const std::size_t before = nodes_of(model).size();
    ir::rewrite(model, {ir::fold_known_shape, runtime::fold_constants});
    if (!ir::inline_constant_ifs(model) && nodes_of(model).size() == before) return;
    io::infer_types(model);
  }
}

void apply_basic_level(ir::Model& model) {
  resolve_constants(model);
  ir::rewrite(model, {copy_shared_dequantize});
  // It repeats its passes until nothing changes, but no more often than this.
  constexpr int kMostRounds = 10;
  for (int round = 0; round < kMostRounds; ++round) {
    const std::size_t before = nodes_of(model).size();
    ir::rewrite(model, {drop_no_op, merge_into_conv, merge_into_gemm});
    ir::rewrite(model, {merge_double_pair});
    merge_equal_nodes(model);
    ir::rewrite(model, {merge_matmul_add});
    propagate_pairs(model);
    ir::rewrite(model, {quantize_float_operands, copy_shared_dequantize, fold_stated_transpose});
    if (round > 0 && nodes_of(model).size() == before) return;
  }
}

void prepare_for_cpu(ir::Model& model) { ir::rewrite(model, {drop_clamp, shift_to_uint8}); }

}  // namespace qfuse::targets::onnxruntime
