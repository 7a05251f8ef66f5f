#include "core/convert.h"
#include "core/shape.h"
#include "core/strided.h"
#include "ir/op_traits.h"
#include "ir/queries.h"
#include "qdq/quantizer_nodes.h"
#include "runtime/lowering.h"
#include "runtime/registry.h"
#include "runtime/size_steps.h"

namespace qfuse::runtime {
namespace {

/// The rank of a value that a Transpose has just made channels-first, or 0.
std::size_t restored_rank(const ir::Value* value) {
  const ir::Node* transpose = value ? value->produced_by("Transpose") : nullptr;
  const Shape permutation = transpose ? transpose->attribute("perm", Shape{}) : Shape{};
  return permutation.size() >= 3 && permutation == to_channels_first(permutation.size()) ? permutation.size() : 0;
}

ir::NodeSpec transpose_node(const ir::Value* input, Shape permutation, ir::Values outputs = {}) {
  return {.op = "Transpose",
          .inputs = {input},
          .outputs = std::move(outputs),
          .attributes = {{"perm", std::move(permutation)}}};
}

const ir::Value* channels_last_form(const ir::Value& value, std::size_t rank, ir::Patch& patch) {
  if (restored_rank(&value) == rank) return value.producer()->input(0);
  if (!value.constant())
    return patch.compute(value.name(), transpose_node(&value, to_channels_last(rank)), {value.type.element});
  Shape shape = value.constant()->shape();
  shape.insert(shape.begin(), rank - std::min(rank, shape.size()), 1);
  return patch.constant(value.name(), transposed(value.constant()->reshaped(shape), to_channels_last(rank)));
}

/// The node on channels-last forms of its `data` inputs, and then Transposes back, of `result_rank` axes.
ir::Patch run_channels_last(ir::Patch patch, ir::NodeSpec node, const std::vector<std::size_t>& data, std::size_t rank,
                            std::size_t result_rank) {
  for (const std::size_t index : data) node.inputs[index] = channels_last_form(*node.inputs[index], rank, patch);
  const ir::Values outputs = node.outputs;
  for (const ir::Value*& output : node.outputs)
    output = output ? patch.value(output->name(), {output->type.element}) : nullptr;
  patch.add(node);
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    if (outputs[i]) patch.add(transpose_node(node.outputs[i], to_channels_first(result_rank), {outputs[i]}));
  }
  return patch;
}

/// The rank of the image that a convolution or pool takes, where it is known, or else 0.
std::size_t image_rank(const ir::Node& node) {
  // The private ops take QLinearConv's first operands.
  const bool has_scales = node.is("QLinearConv") || is_any_of(node, {"QLinearConvTranspose", "ScaledConv"}, kPrivate);
  const bool is_conv = has_scales || is_any_of(node, {"Conv", "ConvInteger", "ConvTranspose"});
  if (!is_conv && !is_any_of(node, {"MaxPool", "AveragePool", "GlobalAveragePool", "GlobalMaxPool"}) &&
      !is_any_of(node, {"QLinearAveragePool", "QLinearGlobalAveragePool"}, ir::kMicrosoft)) {
    return 0;
  }
  if (!node.input(0) || node.input(0)->constant() || !node.output() || node.output(1)) return 0;
  if (const std::size_t axes = node.attribute("kernel_shape", Shape{}).size()) return axes + 2;
  if (is_conv)
    return node.input(ir::traits_of(has_scales ? "QLinearConv" : "Conv").positions().weight.values)->rank().value_or(0);
  return restored_rank(node.input(0));
}

ir::Outcome enter_channels_last(const ir::Node& node) {
  const std::size_t rank = image_rank(node);
  if (rank < 3 || node.integer(kChannelsLast, 0) != 0) return ir::no_match;
  ir::NodeSpec spec = node.spec();
  spec.attributes[kChannelsLast] = std::int64_t{1};
  return run_channels_last({}, std::move(spec), {0}, rank, rank);
}

/// Where these axes of a channels-first tensor lie in its channels-last form. Empty if one is out of range.
Shape moved_axes(Shape axes, std::size_t rank) {
  const Shape places = to_channels_first(rank);
  for (std::int64_t& axis : axes) {
    if (axis < -std::ssize(places) || axis >= std::ssize(places)) return {};
    axis = places[resolve_axis(axis, rank)];
  }
  return axes;
}

/// Makes an op that names axes of its input 0 name those of the channels-last form. Returns the rank of its result, or
/// 0 for an op that cannot be told so.
std::size_t move_axes(const ir::Node& node, std::size_t rank, ir::NodeSpec& spec, ir::Patch& patch) {
  const auto as_input = [&](std::size_t index, const Shape& axes, std::size_t result_rank) -> std::size_t {
    spec.inputs.resize(std::max(spec.inputs.size(), index + 1));
    spec.inputs[index] = patch.constant("axes", vector_tensor(axes));
    return axes.empty() ? 0 : result_rank;
  };
  const bool picks_entries = node.is("Gather") && node.input(1)->rank() == 1;
  if (node.op().ends_with("Concat") || picks_entries || is_any_of(node, {"Split", "Softmax", "LogSoftmax"})) {
    const Shape axes = moved_axes({node.integer("axis", node.op().ends_with("Softmax") ? -1 : 0)}, rank);
    if (!axes.empty()) spec.attributes["axis"] = axes[0];
    return axes.empty() ? 0 : rank;
  }
  if (node.is("Resize") || node.is("QLinearResize", kPrivate)) {
    const Shape axes = moved_axes(node.attribute("axes", all_axes(rank)), rank);
    spec.attributes["axes"] = axes;
    return axes.empty() ? 0 : rank;
  }
  if (is_any_of(node, {"Slice", "Pad"})) {
    if (node.constant_input(3))
      return as_input(3, moved_axes(to_vector<std::int64_t>(*node.constant_input(3)), rank), rank);
    if (node.input(3) || (node.is("Slice") && !node.constant_input(1))) return 0;
    return as_input(3, moved_axes(all_axes(node.is("Pad") ? rank : node.constant_input(1)->size()), rank), rank);
  }
  if (is_any_of(node, {"Squeeze", "Unsqueeze"}) && node.constant_input(1)) {  // of spatial axes
    const std::size_t count = node.constant_input(1)->size();
    if (node.is("Squeeze") && count + 3 > rank) return 0;
    const std::size_t result_rank = node.is("Squeeze") ? rank - count : rank + count,
                      longer = std::max(rank, result_rank);
    const Shape axes = moved_axes(to_vector<std::int64_t>(*node.constant_input(1)), longer);
    const auto is_spatial = [&](std::size_t axis) { return axis > 0 && axis + 1 < longer; };
    return std::ranges::all_of(axes, is_spatial) ? as_input(1, axes, result_rank) : 0;
  }
  if (!node.is("DepthToSpace") || rank != 4 || node.integer(kChannelsLast, 0) != 0) return 0;
  spec.attributes[kChannelsLast] = std::int64_t{1};
  return rank;
}

/// Shape(Transpose(x)) -> the lengths of x, in the other order.
ir::Outcome read_shape_in_place(const ir::Node& node) {
  const std::size_t rank = gives_whole_shape(node) ? restored_rank(node.input(0)) : 0;
  if (rank == 0) return ir::no_match;
  ir::Patch patch;
  const ir::Value* lengths = patch.compute(node.output()->name(), {"Shape", {node.input(0)->producer()->input(0)}});
  patch.add({"Gather", {lengths, patch.constant("order", vector_tensor(to_channels_first(rank)))}, node.outputs()});
  return patch;
}

/// The inputs that an op treats element by element, whatever the order of their axes.
std::vector<std::size_t> layout_free_inputs(const ir::Node& node) {
  const bool converts = (qdq::is_quantize(node) || qdq::is_dequantize(node)) && qdq::activation_params(&node);
  if (converts || is_pointwise(node) || is_any_of(node, {"Table", "Observe"}, kPrivate)) return {0};
  const bool plain = is_any_of(node, {"Add", "Sub", "Mul", "Div", "PRelu", "Sum", "Min", "Max", "Concat"});
  const bool fused = is_any_of(
      node, {"QLinearAdd", "QLinearMul", "QLinearSigmoid", "QLinearLeakyRelu", "QLinearConcat"}, ir::kMicrosoft);
  std::vector<std::size_t> inputs;
  for (std::size_t index = 0; index < node.inputs().size(); ++index) {
    if (plain || (fused && traits_of(node)->operand(index).role == ir::Operand::Role::values)) inputs.push_back(index);
  }
  return inputs;
}

ir::Outcome sink_transpose(const ir::Node& node) {
  if (std::ranges::none_of(node.inputs(), restored_rank)) return ir::no_match;
  std::vector<std::size_t> data = layout_free_inputs(node);
  const bool names_axes = data.empty() || node.op().ends_with("Concat");
  if (data.empty()) data = {0};
  std::size_t rank = 0;
  for (const std::size_t index : data) rank = std::max(rank, restored_rank(node.input(index)));
  if (rank == 0 || (!node.outputs().empty() && !node.output())) return ir::no_match;
  ir::Patch patch;
  ir::NodeSpec spec = node.spec();
  const std::size_t result_rank = names_axes ? move_axes(node, rank, spec, patch) : rank;
  if (result_rank == 0) return ir::no_match;
  for (const std::size_t index : data) {
    const ir::Value* input = node.input(index);
    const bool fits =
        input && (restored_rank(input) == rank || input->rank() == rank || (input->constant() && input->rank() < rank));
    if (!fits) return ir::Declined{"an input has another rank, or an unknown one"};
    // With three axes the two permutations are the same, so a new Transpose on this input would be sunk in turn.
    if (rank == 3 && !input->constant() && restored_rank(input) != rank)
      return ir::Declined{"only some of its three-axis inputs are transposed"};
  }
  if (node.outputs().empty()) {  // an observer
    patch.set_input(node, 0, node.input(0)->producer()->input(0));
    return patch;
  }
  return run_channels_last(std::move(patch), std::move(spec), data, rank, result_rank);
}

ir::Outcome merge_transposes(const ir::Node& outer) {
  const ir::Node* inner = outer.is("Transpose") ? outer.input(0)->produced_by("Transpose") : nullptr;
  if (!inner) return ir::no_match;
  const Shape first = inner->attribute("perm", Shape{}), second = outer.attribute("perm", Shape{});
  const Shape identity = all_axes(first.size());
  if (first.empty() || !std::ranges::is_permutation(first, identity) ||
      !std::ranges::is_permutation(second, identity)) {
    return ir::no_match;
  }
  const Shape both = permuted(first, second);
  if (both != identity) return ir::replacement_node(transpose_node(inner->input(0), both, outer.outputs()));
  ir::Patch patch;
  patch.replace(*outer.output(), *inner->input(0));
  return patch;
}

}  // namespace

Shape to_channels_last(std::size_t rank) {
  Shape permutation = all_axes(rank);
  std::rotate(permutation.begin() + 1, permutation.begin() + 2, permutation.end());
  return permutation;
}

Shape to_channels_first(std::size_t rank) {
  Shape permutation = all_axes(rank);
  std::rotate(permutation.begin() + 1, permutation.end() - 1, permutation.end());
  return permutation;
}

void keep_channels_last(ir::Model& model) {
  ir::rewrite(model, {enter_channels_last, sink_transpose, read_shape_in_place, merge_transposes});
}

}  // namespace qfuse::runtime
