#include "runtime/layer_steps.h"

#include "core/convert.h"
#include "core/element_type.h"
#include "core/shape.h"
#include "ir/op_facts.h"
#include "ir/op_traits.h"
#include "ir/patterns.h"
#include "ir/queries.h"
#include "kernels/blocked.h"
#include "qdq/quantizer_nodes.h"
#include "runtime/registry.h"

namespace qfuse::runtime {
namespace {

const Tensor* constant_matrix(const ir::Node& node, std::size_t index) {
  const Tensor* tensor = node.constant_input(index);
  return tensor && tensor->rank() == 2 && tensor->size() > 0 ? tensor : nullptr;
}

/// The producer of `value`, if nothing else reads that.
const ir::Node* sole_source(const ir::Value* value, std::string_view op, std::string_view domain = "") {
  return value && value->sole_consumer() ? value->produced_by(op, domain) : nullptr;
}

bool is_read_only_by(const ir::Value* value, std::initializer_list<const ir::Node*> readers) {
  return !value || (!value->is_graph_output() && std::ranges::all_of(value->uses(), [&](const ir::Use& use) {
    return std::ranges::count(readers, use.node) > 0;
  }));
}

/// Whether a value looks like a quantizer's scale. This only keeps whole activations out of a ScaledMatMul, which
/// would multiply by those too, but gain nothing.
bool is_scale(const ir::Value& value, int depth = 4) {
  const ir::Node* node = value.producer();
  if (!node || depth == 0) return value.constant() != nullptr;
  if (node->is("DynamicQuantizeLinear")) return &value == node->output(1);
  if (node->op().starts_with("Reduce") || node->is("RowPeaks", kPrivate)) return true;
  constexpr std::size_t kMostOperands = 5;  // the search takes their number to the power of its depth
  return node->inputs().size() <= kMostOperands && std::ranges::all_of(node->inputs(), [&](const ir::Value* input) {
           return !input || is_scale(*input, depth - 1);
         });
}

/// A ScaledMatMul for the value so far, if it is one, or the floats of a MatMulInteger that the kernel takes whole.
std::optional<ir::NodeSpec> scaled_layer(const ir::Value* value) {
  if (const ir::Node* layer = sole_source(value, "ScaledMatMul", kPrivate))
    return layer->input(scaled::kBias) ? std::nullopt : std::optional(layer->spec());
  const ir::Node* cast = sole_source(value, "Cast");
  const bool to_float = cast && static_cast<ElementType>(cast->integer("to", 0)) == ElementType::float32;
  const ir::Node* layer = to_float ? sole_source(cast->input(0), "MatMulInteger") : nullptr;
  if (!layer || !constant_matrix(*layer, 1) || is_floating(layer->input(0)->type.element)) return std::nullopt;
  const ir::Value *left = layer->input(2), *right = layer->input(3);
  if (left && !left->produced_by("DynamicQuantizeLinear") && !(left->constant() && left->constant()->size() == 1))
    return std::nullopt;
  if (left && left->producer() && left != left->producer()->output(2)) return std::nullopt;
  if (right && !right->constant()) return std::nullopt;
  return ir::NodeSpec{.op = "ScaledMatMul", .inputs = layer->inputs(), .domain = kPrivate, .name = layer->name()};
}

/// The same for a MatMulIntegerToFloat. A constant factor could have been part of its scales, and so is left alone.
std::optional<ir::NodeSpec> rescaled_layer(const ir::Value* value, const ir::Value& factor) {
  const ir::Node* layer = factor.constant() ? nullptr : sole_source(value, "MatMulIntegerToFloat", ir::kMicrosoft);
  if (!layer || !constant_matrix(*layer, 1)) return std::nullopt;
  const ir::LayerOperands at = traits_of(*layer)->positions();
  const ir::Value *left = layer->input(at.input.zero_point), *right = layer->input(at.weight.zero_point);
  if (layer->input(at.float_bias) || !left || !left->constant() || left->constant()->size() != 1) return std::nullopt;
  if (right && !right->constant()) return std::nullopt;
  return ir::NodeSpec{.op = "ScaledMatMul",
                      .inputs = {layer->input(0), layer->input(1), left, right, nullptr, nullptr,
                                 layer->input(at.input.scale), layer->input(at.weight.scale)},
                      .domain = kPrivate,
                      .name = layer->name()};
}

bool remove_factor(ir::NodeSpec& layer, const ir::Value* factor) {
  const auto found = std::find(layer.inputs.begin() + scaled::kFirstFactor, layer.inputs.end(), factor);
  if (found == layer.inputs.end()) return false;
  layer.inputs.erase(found);
  return true;
}

/// Where the left side is x / Max(RowPeaks(x), least), and that divisor is a factor, the layer takes x and least.
void absorb_row_scaling(const ir::Node& layer, ir::NodeSpec& spec) {
  const ir::Node* division = sole_source(spec.inputs[scaled::kLeft], "Div");
  const ir::Node* bound = division ? division->input(1)->produced_by("Max") : nullptr;
  if (!bound || bound->inputs().size() != 2 || !is_read_only_by(bound->output(), {division, &layer})) return;
  const ir::Node* peaks = bound->input(0)->produced_by("RowPeaks", kPrivate);
  if (!peaks || peaks->input(0) != division->input(0) || !ir::scalar_beside(*bound->input(1), *peaks->input(0))) return;
  if (!remove_factor(spec, bound->output())) return;
  spec.inputs[scaled::kLeft] = division->input(0);
  spec.inputs[scaled::kLeastPeak] = bound->input(1);
}

/// The inputs along which a DQ's scale stays the same, for a weight whose inputs lie on `depth_axis`. Empty if its
/// operands are not constants that fit, or its scales follow the other axis.
std::optional<std::int64_t> block_size_of(const ir::Node& dequantize, const Tensor& weights, std::size_t depth_axis) {
  const Tensor *scales = ir::float_constant(dequantize, 1), *zero_points = dequantize.constant_input(2);
  if (!scales || dequantize.integer("output_dtype", 0) > static_cast<std::int64_t>(ElementType::float32))
    return std::nullopt;
  if (dequantize.input(2) &&
      (!zero_points || zero_points->type() != weights.type() || zero_points->shape() != scales->shape()))
    return std::nullopt;
  const std::int64_t depth = weights.shape()[depth_axis], size = dequantize.integer("block_size", 0);
  if (scales->size() == 1) return depth;
  const bool along_depth = resolve_axis(dequantize.integer("axis", 1), 2) == depth_axis;
  if (size <= 0) {
    const bool per_output = size == 0 && !along_depth && scales->shape() == Shape{weights.shape()[1 - depth_axis]};
    return per_output ? std::optional(depth) : std::nullopt;
  }
  Shape expected = weights.shape();
  expected[depth_axis] = (depth - 1) / size + 1;
  return along_depth && scales->shape() == expected ? std::optional(size) : std::nullopt;
}

bool is_row(const ir::Value* value, std::int64_t columns) {
  const Tensor* tensor = value->constant();
  return tensor && tensor->type() == ElementType::float32 && tensor->shape() == Shape{columns};
}

/// Where a layer that can take in an Add has its bias, or else ir::kAbsent. Each has its weights as input 1.
std::size_t bias_position(const ir::Node& layer) {
  if (layer.is("MatMul")) return 2;  // in a file, it has no third input
  if (layer.is("BlockedMatMul", kPrivate)) return blocked::kBias;
  if (layer.is("ScaledMatMul", kPrivate)) return scaled::kBias;
  const bool fused = is_any_of(layer, {"MatMulNBits", "MatMulIntegerToFloat", "DynamicQuantizeMatMul"}, ir::kMicrosoft);
  return fused ? traits_of(layer)->positions().float_bias : ir::kAbsent;
}

/// 0 unless the layer's weights are a constant matrix.
std::int64_t columns_of(const ir::Node& layer) {
  if (layer.op() == "MatMulNBits") return layer.integer("N", 0);
  const Tensor* weights = constant_matrix(layer, 1);
  return weights ? weights->shape()[layer.integer("transB", 0) == 0 ? 1 : 0] : 0;
}

}  // namespace

ir::Outcome fuse_row_peaks(const ir::Node& reduction) {
  const ir::Node* magnitudes = reduction.is("ReduceMax") ? sole_source(reduction.input(0), "Abs") : nullptr;
  if (!magnitudes || magnitudes->input(0)->type.element != ElementType::float32) return ir::no_match;
  if (ir::first_trailing_axis(reduction) != -1) return ir::no_match;
  return ir::replacement_node({.op = "RowPeaks",
                               .inputs = magnitudes->inputs(),
                               .outputs = reduction.outputs(),
                               .domain = kPrivate,
                               .name = reduction.name()});
}

ir::Outcome fuse_scales(const ir::Node& mul) {
  constexpr std::size_t kMostFactors = 8;  // each further one copies them all, which is quadratic in a long chain
  if (!mul.is("Mul")) return ir::no_match;
  for (const std::size_t side : {0, 1}) {
    std::optional<ir::NodeSpec> spec = scaled_layer(mul.input(side));
    const ir::Value* factor = mul.input(1 - side);
    if (!spec) spec = rescaled_layer(mul.input(side), *factor);
    if (!spec || spec->inputs.size() >= scaled::kFirstFactor + kMostFactors || !is_scale(*factor)) continue;
    spec->inputs.resize(std::max<std::size_t>(spec->inputs.size(), scaled::kFirstFactor));
    const ir::Node* pair = sole_source(factor, "Mul");
    std::ranges::copy(pair ? pair->inputs() : ir::Values{factor}, std::back_inserter(spec->inputs));
    spec->outputs = mul.outputs();
    return ir::replacement_node(*std::move(spec));
  }
  return ir::no_match;
}

ir::Outcome absorb_quantizer(const ir::Node& layer) {
  const ir::Node* quantize =
      layer.is("ScaledMatMul", kPrivate) ? sole_source(layer.input(scaled::kLeft), "DynamicQuantizeLinear") : nullptr;
  if (!quantize || !quantize->output(1) || !quantize->output(2)) return ir::no_match;
  if (layer.input(scaled::kLeft) != quantize->output(0) || layer.input(scaled::kLeftZeroPoint) != quantize->output(2))
    return ir::no_match;
  ir::NodeSpec spec = layer.spec();
  if (!is_read_only_by(quantize->output(1), {&layer}) || !is_read_only_by(quantize->output(2), {&layer}) ||
      spec.inputs.size() <= scaled::kFirstFactor || !remove_factor(spec, quantize->output(1))) {
    return ir::no_match;
  }
  spec.inputs[scaled::kLeft] = quantize->input(0);
  spec.inputs[scaled::kLeftZeroPoint] = nullptr;
  absorb_row_scaling(layer, spec);
  return ir::replacement_node(std::move(spec));
}

ir::Outcome fuse_row_rounding(const ir::Node& max) {
  const ir::Node* highs = max.is("Max") && max.inputs().size() > 1 ? max.input(0)->producer() : nullptr;
  const ir::Value* rows = highs ? highs->input(0) : nullptr;
  const auto reduces_rows = [&](const ir::Node* node, std::string_view op) {
    return node && node->is(op) && node->input(0) == rows && ir::first_trailing_axis(*node) == -1;
  };
  const ir::Node* depths = max.inputs().size() == 3 ? sole_source(max.input(1), "Mul") : nullptr;
  const bool is_skewed =
      depths && reduces_rows(highs, "ReduceMax") && reduces_rows(depths->input(0)->producer(), "ReduceMin");
  if (!is_skewed && !(rows && highs->is("RowPeaks", kPrivate) && max.inputs().size() == 2)) return ir::no_match;
  const std::optional<float> least = ir::scalar_beside(*max.inputs().back(), *rows),
                             stretch = is_skewed ? ir::scalar_beside(*depths->input(1), *rows) : -1.0F;
  for (const auto [division, index] : max.output()->uses()) {
    const ir::Node* quantize =
        division->is("Div") && division->input(0) == rows ? qdq::quantize_of(division->output()) : nullptr;
    const std::optional<QuantParams> params = qdq::activation_params(quantize);
    if (!least || !stretch || !params || params->type != ElementType::uint8 || &quantize->graph() != &max.graph() ||
        quantize->integer("precision", 0) > 1)
      continue;
    return ir::replacement_node({.op = "RoundRows",
                                 .inputs = {rows},
                                 .outputs = {quantize->output(), max.output()},
                                 .attributes = {{"stretch", *stretch},
                                                {"least", *least},
                                                {"scale", params->scale()},
                                                {"zero_point", std::int64_t{params->zero_point()}}},
                                 .domain = kPrivate,
                                 .name = quantize->name()});
  }
  return ir::no_match;
}

ir::Outcome keep_weights_packed(const ir::Node& layer) {
  if (!layer.is("MatMul") && !layer.is("Gemm")) return ir::no_match;
  // An output head that is tied to an embedding table reads that through a Transpose.
  const ir::Node* transpose = layer.input(1)->produced_by("Transpose");
  if (transpose && transpose->attribute("perm", Shape{1, 0}) != Shape{1, 0}) return ir::no_match;
  const ir::Node* dequantize = qdq::dequantize_of(transpose ? transpose->input(0) : layer.input(1));
  const Tensor* weights = dequantize ? constant_matrix(*dequantize, 0) : nullptr;
  if (!weights || is_floating(weights->type()) || bits_of(weights->type()) > 8) return ir::no_match;
  if (layer.integer("transA", 0) != 0 || layer.attribute("alpha", 1.0F) != 1 || layer.attribute("beta", 1.0F) != 1)
    return ir::Declined{"it transposes its input, or has factors"};
  const std::size_t depth_axis = (layer.integer("transB", 0) != 0) != (transpose != nullptr) ? 1 : 0;
  const std::optional<std::int64_t> block_size = block_size_of(*dequantize, *weights, depth_axis);
  if (!block_size) return ir::Declined{"its scales follow neither its outputs nor blocks of its inputs"};
  const kernels::BlockedShape shape{weights->shape()[1 - depth_axis], weights->shape()[depth_axis], *block_size,
                                    bits_of(weights->type())};
  if (!shape.can_be_packed()) return ir::Declined{"its blocks are not whole words"};

  ir::Patch patch;
  ir::NodeSpec spec{.op = "BlockedMatMul",
                    .inputs = {layer.input(0), dequantize->input(0), dequantize->input(1), dequantize->input(2)},
                    .outputs = layer.outputs(),
                    .attributes = {{"block_size", *block_size}, {"transB", static_cast<std::int64_t>(depth_axis)}},
                    .domain = kPrivate,
                    .name = layer.name()};
  if (layer.input(2))
    spec = {.op = "Add", .inputs = {patch.compute("product", spec), layer.input(2)}, .outputs = layer.outputs()};
  patch.add(std::move(spec));
  return patch;
}

ir::Outcome fold_dequantize(const ir::Node& dequantize) {
  if (!qdq::is_dequantize(dequantize) || !dequantize.output()) return ir::no_match;
  std::vector<const Tensor*> inputs;
  for (const ir::Value* input : dequantize.inputs()) {
    if (input && !input->constant()) return ir::no_match;
    inputs.push_back(input ? input->constant() : nullptr);
  }
  ir::Patch patch;
  try {
    patch.make_constant(*dequantize.output(), evaluate(dequantize, inputs)[0]);
  } catch (const Error& error) {
    return ir::Declined{error.what()};  // left for the executor to report, if the node ever runs
  }
  return patch;
}

ir::Outcome fuse_bias(const ir::Node& add) {
  if (!add.is("Add")) return ir::no_match;
  const std::size_t side = add.input(0)->constant() ? 1 : 0;
  const ir::Value* result = add.input(side);
  const ir::Node* layer = result && result->sole_consumer() ? result->producer() : nullptr;
  const std::size_t position = layer ? bias_position(*layer) : ir::kAbsent;
  if (position == ir::kAbsent || layer->input(position)) return ir::no_match;
  const std::int64_t columns = columns_of(*layer);
  if (columns == 0 || !is_row(add.input(1 - side), columns)) return ir::no_match;
  ir::NodeSpec spec = layer->spec();
  spec.inputs.resize(std::max(spec.inputs.size(), position + 1));
  spec.inputs[position] = add.input(1 - side);
  spec.outputs = add.outputs();
  return ir::replacement_node(std::move(spec));
}

}  // namespace qfuse::runtime
