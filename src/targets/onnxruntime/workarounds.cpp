#include "targets/onnxruntime/workarounds.h"

#include "core/convert.h"
#include "core/element_type.h"
#include "core/shape.h"
#include "core/strided.h"
#include "ir/known_shapes.h"
#include "ir/listed_axes.h"
#include "ir/queries.h"
#include "qdq/folded_weights.h"
#include "qdq/matrix_product.h"
#include "qdq/op_table.h"
#include "qdq/quantizer_nodes.h"
#include "qdq/restate.h"

namespace qfuse::targets::onnxruntime {
namespace {

ir::Patch sum_before(const ir::Node& node, std::size_t index = 0) {
  const ir::Value* input = node.input(index);
  ir::Patch patch;
  patch.set_input(node, index, patch.compute(input->name(), {.op = "Sum", .inputs = {input}}, input->type));
  return patch;
}

bool only_moves(const ir::Node* node) { return node && has_role(*node, qdq::Role::movement); }

/// ONNX Runtime moves a Q back through the ops that keep its parameters.
bool reaches_quantizer(const ir::Value& value) {
  for (ir::Values pending{&value}; !pending.empty();) {
    const ir::Value* next = pending.back();
    pending.pop_back();
    for (const auto [node, index] : next->uses()) {
      if (qdq::is_quantize(*node)) return true;
      const qdq::OpSpec* row = qdq::find_spec(*node);
      if (row && row->keeps_params() && index == 0 && node->output()) pending.push_back(node->output());
    }
  }
  return false;
}

bool gives_floats_from_integers(const ir::Node* node) {
  const qdq::OpSpec* row = node ? qdq::find_spec(*node) : nullptr;
  return row && !row->fused_to_float.empty() && std::ranges::all_of(row->inputs_of(*node), qdq::dequantize_of);
}

/// The layer to which the node adds an int32 bias, or null. ONNX Runtime makes one integer Gemm of the two.
const ir::Node* layer_before_bias(const ir::Node* node) {
  if (!node || !node->is("Add")) return nullptr;
  for (const std::size_t index : {0, 1}) {
    const ir::Node* bias = qdq::dequantize_of(node->input(index));
    if (bias && bias->input(0)->type.element == ElementType::int32) return node->input(1 - index)->producer();
  }
  return nullptr;
}

/// The DQ of the weight, if the node is a MatMul or Gemm whose input is not quantized.
const ir::Node* weight_only_dequantize(const ir::Node* node) {
  return node && qdq::is_matrix_product(*node) && !qdq::dequantize_of(node->input(0))
             ? qdq::dequantize_of(node->input(1))
             : nullptr;
}

/// A constant is saved in the one graph that uses it, or else in the main graph.
bool lies_in(const ir::Value& value, const ir::Graph& graph) {
  if (value.producer()) return &value.producer()->graph() == &graph;
  return std::ranges::all_of(value.uses(), [&](const ir::Use& use) { return &use.node->graph() == &graph; });
}

void localize_operand(ir::Model& model, const ir::Node& dequantize, std::size_t index) {
  const ir::Value* outer = dequantize.input(index);
  const std::optional<std::size_t> rank = outer ? outer->rank() : std::nullopt;
  if (!rank || lies_in(*outer, dequantize.graph())) return;
  ir::Patch patch;
  const ir::NodeSpec transpose{.op = "Transpose", .inputs = {outer}, .attributes = {{"perm", all_axes(*rank)}}};
  if (*rank > 0) {
    patch.set_input(dequantize, index, patch.compute(outer->name(), transpose, outer->type));
  } else if (outer->constant()) {
    patch.set_input(dequantize, index, patch.constant(outer->name(), *outer->constant()));
  }
  std::move(patch).apply(model, dequantize);
}

/// The node that gives the value, or gave it before it was rounded. Null unless it is that op.
const ir::Node* source_of(const ir::Value* value, std::string_view op) {
  while (value->producer() && (qdq::is_quantize(*value->producer()) || qdq::is_dequantize(*value->producer())))
    value = value->producer()->input(0);
  return value->produced_by(op);
}

/// A constant shape is only for a target that needs one. It can tell ONNX Runtime the rank of the image where it does
/// not know that of the sizes, and its inference then fails.
template <bool StaticShapes>
ir::Outcome flatten_and_restore(const ir::Node& node) {
  const bool is_cubic = node.is("Resize") && node.attribute<std::string>("mode", "") == "cubic";
  const ir::Value* image = is_cubic || ir::lists_axes(node) ? node.input(0) : nullptr;
  if (!image || !image->producer() || image->rank().value_or(3) < 3) return ir::no_match;
  const ir::Node* reshape = source_of(image, "Reshape");
  if (reshape && source_of(reshape->input(0), "Flatten")) return ir::no_match;

  ir::Patch patch;
  const ir::Node* dequantize = qdq::dequantize_of(image);
  const std::optional<QuantParams> params = qdq::tensor_params(dequantize);
  const auto move = [&](const char* suffix, ir::NodeSpec spec) {
    const ir::Value* moved = patch.compute(image->name() + suffix, std::move(spec), {image->type.element});
    return params ? qdq::rounded(moved, *dequantize, params->type, patch) : moved;
  };
  const std::optional<Shape> known = StaticShapes ? ir::static_shape(*image) : std::nullopt;
  const ir::NodeSpec measure{.op = "Shape", .inputs = {params ? dequantize->input(0) : image}};
  const ir::Value* shape = known ? patch.constant(image->name() + "_shape", vector_tensor(*known))
                                 : patch.compute(image->name() + "_shape", measure, {ElementType::int64});
  const ir::Value* flat = move("_flat", {.op = "Flatten", .inputs = {image}});
  patch.set_input(node, 0, move("_restored", {.op = "Reshape", .inputs = {flat, shape}}));
  return patch;
}

}  // namespace

ir::Outcome separate_float_pool(const ir::Node& pool) {
  if (!pool.is("AveragePool") || !qdq::find_spec(pool)->obstacle_for(pool) || !qdq::dequantize_of(pool.input(0)))
    return ir::no_match;
  return sum_before(pool);
}

ir::Outcome separate_float8_clamp(const ir::Node& quantize) {
  if (!qdq::is_quantize(quantize) || !quantize.input(2) || !is_floating(quantize.input(2)->type.element))
    return ir::no_match;
  const ir::Node* source = quantize.input(0)->producer();
  while (only_moves(source) || (source && source->is("MaxPool"))) source = source->input(0)->producer();
  if (!source || !ir::is_any_of(*source, {"Relu", "Clip"})) return ir::no_match;
  return sum_before(quantize);
}

ir::Outcome separate_float_weight(const ir::Node& layer) {
  const bool matches = (layer.is("Conv") || layer.is("ConvTranspose") || layer.is("Gemm")) &&
                       (layer.constant_input(1) || qdq::is_folded_weight(layer.input(1)));
  if (!matches || !reaches_quantizer(*layer.output())) return ir::no_match;
  const ir::Value* source = layer.input(0);
  while (only_moves(source->producer())) source = source->producer()->input(0);
  if (!qdq::dequantize_of(source)) return ir::no_match;
  return sum_before(layer);
}

ir::Outcome separate_float_clamp(const ir::Node& clamp) {
  if (!clamp.is("Relu") && !clamp.is("Clip")) return ir::no_match;
  const ir::Node* before = clamp.input(0)->producer();
  if (!gives_floats_from_integers(before) && !gives_floats_from_integers(layer_before_bias(before)))
    return ir::no_match;
  return sum_before(clamp);
}

ir::Outcome separate_float_result(const ir::Node& reader) {
  const bool adds =
      (reader.is("Add") || reader.is("Sum")) && reader.inputs().size() == 2 && !layer_before_bias(&reader);
  if (!adds && !reader.is("Transpose")) return ir::no_match;
  for (std::size_t index = 0; index < reader.inputs().size(); ++index) {
    const ir::Node* layer = reader.input(index)->producer();
    if (gives_floats_from_integers(layer) && !layer->input(2)) return sum_before(reader, index);
  }
  return ir::no_match;
}

ir::Outcome separate_weight_only_result(const ir::Node& reader) {
  if (ir::is_any_of(reader, {"Relu", "Clip"}) && weight_only_dequantize(reader.input(0)->producer()) &&
      !qdq::quantize_of(reader.output()))
    return sum_before(reader);
  if (!reader.is("Add")) return ir::no_match;
  for (const std::size_t index : {0, 1}) {
    const ir::Node* layer = reader.input(index)->producer();
    if (weight_only_dequantize(layer) && !layer->input(2) && reader.input(1 - index)->rank() == 2)
      return sum_before(reader, index);
  }
  return ir::no_match;
}

ir::Outcome separate_signed_movement(const ir::Node& node) {
  const auto reads_int8 = [](const ir::Node& reader) {
    const std::optional<QuantParams> params = qdq::activation_params(qdq::dequantize_of(reader.input(0)));
    return params && params->type == ElementType::int8 && !qdq::dequantize_of(reader.input(0))->constant_input(0);
  };
  if (only_moves(&node) && reads_int8(node) && !qdq::quantize_of(node.output())) return sum_before(node);
  for (std::size_t index = 0; node.is("Add") && index < 2; ++index) {
    const ir::Node* matmul = node.input(index)->produced_by("MatMul");
    if (matmul && reads_int8(*matmul) && matmul->input(0)->rank() != 2) return sum_before(node, index);
  }
  return ir::no_match;
}

ir::Outcome separate_captured_movement(const ir::Node& node) {
  const auto is_inside = [&](const ir::Use& use) { return &use.node->graph() != &node.graph(); };
  if (!only_moves(&node) || !node.output() || std::ranges::none_of(node.output()->uses(), is_inside))
    return ir::no_match;
  const ir::Value* source = node.input(0);
  while (only_moves(source->producer())) source = source->producer()->input(0);
  if (!qdq::dequantize_of(source)) return ir::no_match;
  return sum_before(node);
}

ir::Outcome transpose_wide_gemm(const ir::Node& gemm) {
  if (!gemm.is("Gemm") || gemm.integer("transB", 0) != 0) return ir::no_match;
  const std::optional<QuantParams> input = qdq::tensor_params(qdq::dequantize_of(gemm.input(0)));
  const ir::Node* weight = qdq::dequantize_of(gemm.input(1));
  const Tensor* integers = weight && qdq::constant_params(*weight) ? weight->constant_input(0) : nullptr;
  if (!input || is_8_bit(input->type) || !integers || integers->rank() != 2) return ir::no_match;
  ir::Patch patch;
  ir::NodeSpec dequantize{.op = weight->op(), .inputs = weight->inputs(), .domain = weight->domain()},
      spec = gemm.spec();
  dequantize.inputs[0] = patch.constant(weight->input(0)->name(), transposed(*integers, {1, 0}));
  dequantize.attributes["axis"] = std::int64_t{weight->integer("axis", 1) % 2 == 0 ? 1 : 0};
  spec.inputs[1] = patch.compute(gemm.input(1)->name(), std::move(dequantize), {ElementType::float32});
  spec.attributes["transB"] = std::int64_t{1};
  patch.add(std::move(spec));
  return patch;
}

ir::Outcome separate_per_axis_activation(const ir::Node& node) {
  const ir::Node* layer = qdq::is_quantize(node) ? node.input(0)->producer() : &node;
  const qdq::OpSpec* row = layer ? qdq::find_spec(*layer) : nullptr;
  if (!row || row->role != qdq::Role::layer || !std::ranges::all_of(row->inputs_of(*layer), qdq::dequantize_of))
    return ir::no_match;
  const auto& scales = (qdq::is_quantize(node) ? &node : qdq::dequantize_of(node.input(0)))->input(1)->type.shape;
  if (!scales || std::ranges::all_of(*scales, [](const ir::Dim& dim) { return dim.size == 1; })) return ir::no_match;
  return sum_before(node);
}

void localize_weights(ir::Model& model) {
  std::vector<const ir::Node*> weights;
  ir::for_each_node(model.graph(), [&](const ir::Node& node) {
    const std::optional<QuantParams> input = qdq::tensor_params(qdq::dequantize_of(node.input(0)));
    const bool is_wide = qdq::is_matrix_product(node) && input && !is_8_bit(input->type);
    const ir::Node* dequantize = is_wide ? qdq::dequantize_of(node.input(1)) : weight_only_dequantize(&node);
    if (dequantize && &dequantize->graph() != &model.graph()) weights.push_back(dequantize);
  });
  for (const ir::Node* dequantize : weights) {
    for (std::size_t index = 0; index < dequantize->inputs().size(); ++index)
      localize_operand(model, *dequantize, index);
  }
}

void keep_channels_first(ir::Model& model, bool static_shapes) {
  bool changes_layout = false;
  ir::for_each_node(model.graph(), [&](const ir::Node& node) {
    changes_layout |= node.is("Conv") && qdq::dequantize_of(node.input(0));
  });
  if (changes_layout) ir::rewrite(model, {static_shapes ? flatten_and_restore<true> : flatten_and_restore<false>});
}

}  // namespace qfuse::targets::onnxruntime
