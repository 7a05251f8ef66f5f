#include "targets/qnn/forms.h"

#include <numeric>

#include "core/convert.h"
#include "core/element_type.h"
#include "core/shape.h"
#include "core/strided.h"
#include "ir/known_shapes.h"
#include "ir/op_facts.h"
#include "ir/queries.h"
#include "qdq/quantizer_nodes.h"
#include "qdq/restate.h"
#include "targets/plain_forms.h"
#include "targets/qnn/ops.h"

namespace qfuse::targets::qnn {
namespace {

bool fails(const ir::Node& node, std::string_view op) { return node.is(op) && failure_reason(node); }

/// The entries from `first` on along axis 0.
Tensor rows_of(const Tensor& tensor, std::int64_t first, std::int64_t count) {
  Shape shape = tensor.shape();
  const auto length = static_cast<std::int64_t>(tensor.size()) / std::exchange(shape[0], count);
  const auto values = tensor.values<float>().subspan(first * length, count * length);
  return Tensor::of(shape, std::vector(values.begin(), values.end()));
}

ir::Outcome split_groups(const ir::Node& layer) {
  const Tensor *weight = fails(layer, "ConvTranspose") ? ir::float_constant(layer, 1) : nullptr,
               *bias = ir::float_constant(layer, 2);
  const std::int64_t groups = layer.integer("group", 1);
  if (!weight || weight->rank() < 3 || weight->size() == 0 || weight->shape()[0] % groups != 0) return ir::no_match;
  const std::int64_t inputs = weight->shape()[0] / groups, outputs = weight->shape()[1];
  if (layer.input(2) && (!bias || bias->shape() != Shape{groups * outputs})) return ir::no_match;
  ir::Attributes attributes = layer.spec().attributes;
  attributes.erase("group");
  Steps steps(layer);
  ir::Values parts;
  for (std::int64_t group = 0; group < groups; ++group) {
    const ir::Value* channels = steps.slice(layer.input(0), 1, group * inputs, (group + 1) * inputs);
    parts.push_back(steps.add("ConvTranspose",
                              {channels, steps.constant(rows_of(*weight, group * inputs, inputs)),
                               bias ? steps.constant(rows_of(*bias, group * outputs, outputs)) : nullptr},
                              attributes));
    steps.stands_for_node();
  }
  steps.add("Concat", parts, {{"axis", std::int64_t{1}}});
  return std::move(steps).finish();
}

/// Without strides it is a Conv with mirrored filters, and that may have dilations.
ir::Outcome mirror_filters(const ir::Node& layer) {
  const Tensor* weight = layer.is("ConvTranspose") && is_dilated(layer) ? ir::float_constant(layer, 1) : nullptr;
  const Shape dilations = layer.attribute("dilations", Shape{}), ones(dilations.size(), 1);
  const std::size_t axes = dilations.size();
  Shape pads = layer.attribute("pads", Shape(2 * axes));
  ir::Attributes attributes = layer.spec().attributes;
  if (!weight || weight->rank() != axes + 2 || weight->size() == 0 || pads.size() != 2 * axes ||
      layer.attribute("strides", ones) != ones || layer.integer("group", 1) != 1 ||
      attributes.contains("output_shape") || attributes.contains("output_padding") ||
      layer.attribute<std::string>("auto_pad", "NOTSET") != "NOTSET")
    return ir::no_match;
  for (std::size_t index = 0; index < pads.size(); ++index)
    pads[index] = (weight->shape()[index % axes + 2] - 1) * dilations[index % axes] - pads[index];
  if (std::ranges::min(pads) < 0) return ir::no_match;
  Shape order = all_axes(weight->rank());
  std::swap(order[0], order[1]);
  Tensor filters = transposed(*weight, order).clone();
  const std::span<float> values = filters.values<float>();
  const std::int64_t taps = element_count(weight->shape(), 2, weight->rank());
  for (auto first = values.begin(); first != values.end(); first += taps) std::reverse(first, first + taps);
  attributes["pads"] = pads;
  Steps steps(layer);
  steps.add("Conv", {layer.input(0), steps.constant(filters), layer.input(2)}, attributes);
  return std::move(steps).finish();
}

ir::Outcome drop_dilations(const ir::Node& layer) {
  return layer.is("ConvTranspose") || fails(layer, "Conv") ? spread_taps(layer) : ir::no_match;
}

/// An InstanceNormalization of lines, each of which is a group, and then the channels' gains and offsets.
ir::Outcome normalize_lines(const ir::Node& norm) {
  if (!norm.is("GroupNormalization") && !(norm.is("InstanceNormalization") && cpu_reason(norm))) return ir::no_match;
  const Tensor *gains = ir::float_constant(norm, 1), *offsets = ir::float_constant(norm, 2);
  const std::vector<ir::Dim> dims = norm.input(0)->type.shape.value_or(std::vector<ir::Dim>{});
  const std::size_t rank = dims.size();
  if (!gains || !offsets || gains->size() != offsets->size() || rank < 2) return ir::no_match;
  const auto channels = static_cast<std::int64_t>(gains->size()), groups = norm.integer("num_groups", channels);
  if (groups < 1 || channels % groups != 0 || dims[1].size != channels) return ir::no_match;
  Steps steps(norm);
  const ir::Value* lines = steps.add("Reshape", {norm.input(0), steps.list({0, groups, -1})});
  const auto all = [&](float value) { return steps.constant(vector_tensor(std::vector(groups, value))); };
  lines = steps.add("InstanceNormalization", {lines, all(1), all(0)}, {{"epsilon", norm.attribute("epsilon", 1e-5F)}});
  steps.stands_for_node();
  const ir::Value* shape = steps.patch().compute(norm.output()->name() + "_shape",
                                                 {.op = "Shape", .inputs = {norm.input(0)}}, {ElementType::int64});
  Shape column(rank - 1, 1);
  column[0] = channels;
  const ir::Value* restored = steps.add("Reshape", {lines, shape});
  const ir::Value* scaled = steps.add("Mul", {restored, steps.constant(gains->reshaped(column))});
  steps.add("Add", {scaled, steps.constant(offsets->reshaped(column))});
  return std::move(steps).finish();
}

ir::Outcome sum_along_last_axis(const ir::Node& sum) {
  const std::size_t rank = fails(sum, "CumSum") ? sum.input(0)->rank().value_or(0) : 0;
  if (rank == 0) return ir::no_match;
  Shape order = all_axes(rank);
  std::swap(order[resolve_axis(to_vector<std::int64_t>(*sum.constant_input(1))[0], rank)], order.back());
  Steps steps(sum);
  const ir::Value* turned = steps.add("Transpose", {sum.input(0)}, {{"perm", order}});
  turned = steps.add("CumSum", {turned, steps.constant(scalar_tensor(std::int64_t{-1}))}, sum.spec().attributes);
  steps.stands_for_node();
  steps.add("Transpose", {turned}, {{"perm", order}});
  return std::move(steps).finish();
}

ir::Outcome clip_by_max_and_min(const ir::Node& clip) {
  if (!fails(clip, "Clip") || clip.input(0)->type.element != ElementType::float32) return ir::no_match;
  const Range bounds = ir::clamp_bounds(clip).value_or(Range{});
  Steps steps(clip);
  const ir::Value* value = clip.input(0);
  if (std::isfinite(bounds.min)) value = steps.add("Max", {value, steps.constant(scalar_tensor(bounds.min))});
  if (std::isfinite(bounds.max)) value = steps.add("Min", {value, steps.constant(scalar_tensor(bounds.max))});
  if (value == clip.input(0)) return ir::no_match;
  return std::move(steps).finish();
}

/// Only a MatMul takes two 16-bit activations.
ir::Outcome einsum_as_matmul(const ir::Node& einsum) {
  const std::optional<bool> transposes = einsum.is("Einsum") ? transposes_for_product(einsum) : std::nullopt;
  if (!transposes) return ir::no_match;
  Shape order = all_axes(einsum.input(1)->rank().value_or(0));
  if (order.size() < 2) return ir::no_match;
  std::swap(order[order.size() - 2], order.back());
  Steps steps(einsum);
  const ir::Value* right = *transposes ? steps.add("Transpose", {einsum.input(1)}, {{"perm", order}}) : einsum.input(1);
  steps.add("MatMul", {einsum.input(0), right});
  return std::move(steps).finish();
}

ir::Outcome gemm_as_matmul(const ir::Node& gemm) {
  if (!gemm.is("Gemm") || gemm.constant_input(1) || qdq::dequantize_of(gemm.input(1))) return ir::no_match;
  Steps steps(gemm);
  const auto operand = [&](std::size_t index, const char* flag) {
    return gemm.integer(flag, 0) == 0 ? gemm.input(index)
                                      : steps.add("Transpose", {gemm.input(index)}, {{"perm", Shape{1, 0}}});
  };
  const auto scaled = [&](const ir::Value* value, const char* attribute) {
    const float factor = gemm.attribute(attribute, 1.0F);
    return factor == 1
               ? value
               : steps.add("Mul",
                           {value, steps.constant(converted(scalar_tensor(factor), gemm.input(0)->type.element))});
  };
  const ir::Value* product = steps.add("MatMul", {operand(0, "transA"), operand(1, "transB")});
  steps.stands_for_node();
  product = scaled(product, "alpha");
  if (gemm.input(2)) steps.add("Add", {product, scaled(gemm.input(2), "beta")});
  return std::move(steps).finish();
}

/// QNN's Reciprocal is coarse near zero.
ir::Outcome divide_one(const ir::Node& node) {
  if (!node.is("Reciprocal") || node.input(0)->type.element != ElementType::float32) return ir::no_match;
  Steps steps(node);
  steps.add("Div", {steps.constant(scalar_tensor(1.0F)), node.input(0)});
  return std::move(steps).finish();
}

/// JAX begins a maximum with minus infinity, which no integer holds.
ir::Outcome drop_endless_floor(const ir::Node& max) {
  for (std::size_t index = 0; max.is("Max") && max.inputs().size() == 2 && index < 2; ++index) {
    const Tensor* floor = ir::float_constant(max, index);
    const ir::Value& other = *max.input(1 - index);
    if (!floor || floor->size() != 1 || floor->values<float>()[0] != -INFINITY ||
        floor->rank() > other.rank().value_or(0))
      continue;
    if (ir::replacing_needs_identity(*max.output(), other)) break;
    ir::Patch patch;
    patch.replace(*max.output(), other);
    return patch;
  }
  return ir::no_match;
}

ir::Outcome reduce_deep_pool(const ir::Node& pool) {
  if (!pool.is("GlobalMaxPool") || !cpu_reason(pool)) return ir::no_match;
  const Shape axes = all_axes(pool.input(0)->rank().value_or(2));
  Steps steps(pool);
  steps.add("ReduceMax", {pool.input(0), steps.list({axes.begin() + 2, axes.end()})});
  return std::move(steps).finish();
}

}  // namespace

void restate_ops(ir::Model& model) {
  constexpr std::int64_t kFirstWithAxesAsInput = 18;
  ir::rewrite(model, {unwrap_pad, slice_dilated_pool, slice_deep_pool, split_groups, mirror_filters, drop_dilations,
                      normalize_lines, sum_along_last_axis, clip_by_max_and_min, einsum_as_matmul, gemm_as_matmul,
                      divide_one, drop_endless_floor});
  if (model.opset() >= kFirstWithAxesAsInput) ir::rewrite(model, {reduce_deep_pool});
}

ir::Outcome gather_nearest_pixels(const ir::Node& resize) {
  if (!fails(resize, "Resize") || resize.spec().attributes.contains("axes")) return ir::no_match;
  const auto from = ir::static_shape(*resize.input(0)), to = ir::static_shape(*resize.output());
  const Tensor* scales = ir::float_constant(resize, 2);
  const bool is_sized = resize.input(3) != nullptr;
  if (!from || !to || from->size() != to->size() || (!is_sized && (!scales || scales->size() != from->size())) ||
      resize.attribute<std::string>("coordinate_transformation_mode", "") == "tf_crop_and_resize" ||
      resize.attribute<std::string>("keep_aspect_ratio_policy", "stretch") != "stretch")
    return ir::no_match;
  ir::Patch patch;
  const ir::Node* dequantize = qdq::dequantize_of(resize.input(0));
  const std::optional<QuantParams> params = qdq::tensor_params(dequantize);
  const std::string& name = resize.output()->name();
  std::optional<ir::NodeSpec> gather;
  for (std::size_t axis = 0; axis < from->size(); ++axis) {
    const float scale = is_sized ? 1 : scales->values<float>()[axis];
    if ((*from)[axis] == (*to)[axis] && scale == 1) continue;
    const ir::Value* image = gather ? patch.compute(name + "_part", *gather, {ElementType::float32}) : resize.input(0);
    if (gather && params) image = qdq::rounded(image, *dequantize, params->type, patch);
    // Resizing the pixels' own numbers shows which ones it picks.
    std::vector<std::int32_t> numbers((*from)[axis]);
    std::iota(numbers.begin(), numbers.end(), 0);
    ir::NodeSpec pick{.op = "Resize", .inputs = ir::Values(4), .attributes = resize.spec().attributes};
    pick.inputs[0] = patch.constant(name + "_numbers", vector_tensor(numbers));
    pick.inputs[is_sized ? 3 : 2] = patch.constant(
        name + "_size", is_sized ? vector_tensor(Shape{(*to)[axis]}) : vector_tensor(std::vector{scale}));
    gather = {.op = "Gather",
              .inputs = {image, patch.compute(name + "_picks", std::move(pick), {ElementType::int32})},
              .attributes = {{"axis", static_cast<std::int64_t>(axis)}}};
  }
  if (!gather) return ir::bypass(resize);
  gather->name = resize.name();
  gather->outputs = resize.outputs();
  patch.add(*std::move(gather));
  return patch;
}

ir::Outcome separate_from_gemm(const ir::Node& reshape) {
  if (!fails(reshape, "Reshape")) return ir::no_match;
  const ir::Value* input = reshape.input(0);
  const ir::Node* dequantize = qdq::dequantize_of(input);
  ir::Patch patch;
  const ir::Value* same = barrier(input, patch);
  if (const std::optional<QuantParams> params = qdq::tensor_params(dequantize))
    same = qdq::rounded(same, *dequantize, params->type, patch);
  patch.set_input(reshape, 0, same);
  return patch;
}

ir::Outcome pad_cut_windows(const ir::Node& pool) {
  if (!fails(pool, "AveragePool") || is_dilated(pool)) return ir::no_match;
  const auto from = ir::static_shape(*pool.input(0)), to = ir::static_shape(*pool.output());
  const Shape taps = pool.attribute("kernel_shape", Shape{}),
              strides = pool.attribute("strides", Shape(taps.size(), 1));
  Shape pads = pool.attribute("pads", Shape(2 * taps.size()));
  if (!from || !to || from->size() != taps.size() + 2 || to->size() != from->size() || strides.size() != taps.size() ||
      pads.size() != 2 * taps.size() || pool.attribute<std::string>("auto_pad", "NOTSET") != "NOTSET")
    return ir::no_match;
  const Shape given = pads;
  for (std::size_t axis = 0; axis < taps.size(); ++axis) {
    const std::int64_t reach = ((*to)[axis + 2] - 1) * strides[axis] + taps[axis] - pads[axis] - (*from)[axis + 2];
    pads[axis + taps.size()] = std::max(given[axis + taps.size()], reach);
  }
  ir::NodeSpec spec = pool.spec();
  spec.attributes.erase("ceil_mode");
  if (pads != given) {
    if (pool.integer("count_include_pad", 0) != 0 && std::ranges::max(given) > 0)
      return ir::Declined{"it counts its padding, but not what lies beyond that"};
    spec.attributes.erase("count_include_pad");
    spec.attributes["pads"] = pads;
  }
  return ir::replacement_node(std::move(spec));
}

ir::Outcome float_for_coarse_sums(const ir::Node& conv) {
  constexpr float kMostStepsLost = 64;  // a quarter of an 8-bit step
  const ir::Node* weight = conv.is("Conv") ? qdq::dequantize_of(conv.input(1)) : nullptr;
  if (!weight || !weight->constant_input(0)) return ir::no_match;
  const auto from = qdq::tensor_params(qdq::dequantize_of(conv.input(0))),
             to = qdq::tensor_params(qdq::quantize_of(conv.output()));
  const std::optional<QuantParams> params = qdq::constant_params(*weight);
  if (!from || !to || !params || is_8_bit(from->type)) return ir::no_match;
  const float dropped = params->type == ElementType::int16 ? 0x1p16F : 0x1p8F;
  if (dropped * from->scale() * std::ranges::max(params->scales) <= kMostStepsLost * to->scale()) return ir::no_match;
  ir::Patch patch;
  for (const std::size_t index : {1, 2}) {
    const ir::Node* source = qdq::dequantize_of(conv.input(index));
    if (const auto own = source && source->constant_input(0) ? qdq::constant_params(*source) : std::nullopt)
      patch.set_input(conv, index,
                      patch.constant(conv.input(index)->name(), dequantized(*source->constant_input(0), *own)));
  }
  return patch;
}

ir::Outcome keep_in_float(const ir::Node& node) {
  const std::optional<QuantParams> params = qdq::tensor_params(qdq::dequantize_of(node.input(0)));
  if (!params || cpu_reason(node) || !reason_for_float(node, params->type)) return ir::no_match;
  ir::Patch patch;
  patch.set_input(node, 0, barrier(node.input(0), patch));
  return patch;
}

ir::Outcome separate_by_max(const ir::Node& sum) {
  if (!sum.is("Sum") || sum.inputs().size() != 1) return ir::no_match;
  return ir::replacement_node(
      {.op = "Max", .inputs = {sum.input(0), sum.input(0)}, .outputs = sum.outputs(), .name = sum.name()});
}

}  // namespace qfuse::targets::qnn
