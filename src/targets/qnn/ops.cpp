#include "targets/qnn/ops.h"

#include <set>

#include "core/convert.h"
#include "core/element_type.h"
#include "ir/known_shapes.h"
#include "ir/op_facts.h"
#include "ir/queries.h"
#include "targets/operands.h"
#include "targets/plain_forms.h"

namespace qfuse::targets::qnn {
namespace {

// clang-format off
constexpr std::string_view kInQnn[] = {
    "Abs", "Add", "And", "ArgMax", "ArgMin", "Asin", "Atan", "AveragePool", "BatchNormalization", "Cast", "Ceil",
    "Clip", "Concat", "Conv", "ConvTranspose", "Cos", "CumSum", "DepthToSpace", "Div", "Einsum", "Elu", "Equal", "Exp",
    "Expand", "Flatten", "Floor", "GRU", "Gather", "GatherElements", "GatherND", "Gelu", "Gemm", "GlobalAveragePool",
    "GlobalMaxPool", "Greater", "GreaterOrEqual", "GridSample", "GroupNormalization", "HardSigmoid", "HardSwish",
    "Identity", "InstanceNormalization", "IsNaN", "LRN", "LSTM", "LayerNormalization", "LeakyRelu", "Less",
    "LessOrEqual", "Log", "LogSoftmax", "LpNormalization", "LpPool", "MatMul", "Max", "MaxPool", "Mean", "Min", "Mul",
    "Neg", "NonZero", "Not", "Or", "PRelu", "Pad", "Pow", "RMSNormalization", "Reciprocal", "ReduceL2",
    "ReduceLogSumExp", "ReduceMax", "ReduceMean", "ReduceMin", "ReduceSum", "Relu", "Reshape", "Resize", "RoiAlign",
    "RotaryEmbedding", "Round", "STFT", "ScatterElements", "ScatterND", "Selu", "Sigmoid", "Sign", "Sin", "Slice",
    "Softmax", "Softplus", "SpaceToDepth", "Split", "Sqrt", "Squeeze", "Sub", "Sum", "Tan", "Tanh", "ThresholdedRelu",
    "Tile", "TopK", "Transpose", "Unsqueeze", "Where", "Xor"};
// clang-format on

constexpr std::size_t kMostAxes = 5;

std::int64_t rank_of(const ir::Value* value) {
  return static_cast<std::int64_t>(value ? value->rank().value_or(0) : 0);
}

bool is_last_axis(std::int64_t axis, const ir::Node& node) { return axis == -1 || axis == rank_of(node.input(0)) - 1; }

/// The next node that is no Q or DQ, before or after the node. Null if there is none, or there are several.
const ir::Node* neighbour(const ir::Node* node, bool after) {
  do {
    const ir::Value* between = after ? node->output() : node->input(0);
    node = !between ? nullptr : after ? between->sole_consumer() : between->producer();
  } while (node && is_quantizer(*node));
  return node;
}

/// Whether it is part of a Transpose of six axes between two Reshapes. The provider drops a first axis of one there.
bool shuffles(const ir::Node& node) {
  const ir::Node* middle =
      node.is("Reshape") ? neighbour(&node, rank_of(node.output()) > rank_of(node.input(0))) : &node;
  if (!middle || !middle->is("Transpose") || !std::cmp_equal(rank_of(middle->input(0)), kMostAxes + 1)) return false;
  const ir::Node *first = neighbour(middle, false), *last = neighbour(middle, true);
  const auto& shape = middle->input(0)->type.shape;
  const Shape order = middle->attribute("perm", Shape{});
  return first && last && first->is("Reshape") && last->is("Reshape") && !order.empty() && order[0] == 0 && shape &&
         (*shape)[0].size.value_or(1) == 1;
}

const char* form_reason(const ir::Node& node) {
  if (is_any_of(node, {"ConvTranspose", "MaxPool", "AveragePool"}) && is_dilated(node))
    return "QNN takes this op only without dilations, so it runs on the CPU";
  if (is_any_of(node, {"MaxPool", "GlobalMaxPool", "InstanceNormalization", "LayerNormalization", "Tanh"}) &&
      rank_of(node.input(0)) > 4)
    return "QNN takes this op only on lines and images, so it runs on the CPU";
  const auto text_of = [&](const char* attribute) { return node.attribute<std::string>(attribute, ""); };
  const bool lacks_form =
      (node.is("MaxPool") && ir::is_used(node.output(1))) || (node.is("Sum") && node.inputs().size() == 1) ||
      (node.is("LayerNormalization") && !is_last_axis(node.integer("axis", -1), node)) ||
      (node.is("Resize") && node.integer("antialias", 0) != 0) || (node.is("Pad") && text_of("mode") == "wrap") ||
      (node.is("CumSum") && (node.integer("reverse", 0) != 0 || node.integer("exclusive", 0) != 0)) ||
      (node.is("Einsum") && !transposes_for_product(node));
  return lacks_form ? "QNN has this op, but not in this form, so it runs on the CPU" : nullptr;
}

bool spreads_gemm(const ir::Node& node) {
  if (!node.is("Reshape") || !std::cmp_equal(rank_of(node.output()), kMostAxes)) return false;
  const ir::Node* source = &node;
  while (source && source->is("Reshape")) source = neighbour(source, false);
  return source && source->is("Gemm");
}

/// Where the ways to place and round a coordinate are QNN's own, or make no difference.
bool picks_right_pixels(const ir::Node& resize) {
  const auto way = resize.attribute<std::string>("coordinate_transformation_mode", "half_pixel");
  const auto rounding = resize.attribute<std::string>("nearest_mode", "round_prefer_floor");
  if (rank_of(resize.input(0)) != 4) return false;
  if ((way == "asymmetric" && rounding == "floor") || (way == "half_pixel" && rounding == "round_prefer_ceil"))
    return true;
  const auto from = ir::static_shape(*resize.input(0)), to = ir::static_shape(*resize.output());
  return way.ends_with("half_pixel") && rounding == "round_prefer_floor" && from && to &&
         std::ranges::equal(*from, *to,
                            [](std::int64_t size, std::int64_t grown) { return size > 0 && grown % size == 0; });
}

}  // namespace

const char* cpu_reason(const ir::Node& node) {
  if (is_quantizer(node)) return nullptr;
  if (!is_any_of(node, kInQnn)) return "QNN does not have this op, so it runs on the CPU";
  const auto is_deep = [](const ir::Value* value) { return std::cmp_greater(rank_of(value), kMostAxes); };
  if ((std::ranges::any_of(node.inputs(), is_deep) || std::ranges::any_of(node.outputs(), is_deep)) && !shuffles(node))
    return "QNN takes no more than five axes, so it runs on the CPU";
  return form_reason(node);
}

const char* failure_reason(const ir::Node& node) {
  if (node.is("GroupNormalization")) return "QNN fails to load this op";
  if (node.is("Conv") && is_dilated(node) && rank_of(node.input(0)) > 4)
    return "QNN fails to load a dilated Conv of volumes";
  if (spreads_gemm(node)) return "QNN mixes up the results of a Gemm that get five axes";
  if (const std::int64_t groups = node.integer("group", 1); node.is("ConvTranspose") && groups > 1) {
    const std::optional<Shape> filters = node.input(1) ? ir::static_shape(*node.input(1)) : std::nullopt;
    if (!filters || filters->size() < 2 || (*filters)[0] != groups || (*filters)[1] != 1)
      return "QNN fails to load this op with groups of several channels";
  }
  if (const Tensor* axis = node.is("CumSum") ? node.constant_input(1) : nullptr;
      axis && axis->size() == 1 && !is_last_axis(to_vector<std::int64_t>(*axis)[0], node))
    return "QNN sums rightly only along the last axis";
  if (node.is("Resize") && node.attribute<std::string>("mode", "nearest") == "nearest" && !picks_right_pixels(node))
    return "QNN picks the nearest pixel rightly only in some ways, and only in images";
  if (node.is("AveragePool") && node.integer("ceil_mode", 0) != 0) return "QNN averages a cut window wrongly";
  if (const std::optional<Range> bounds = ir::clamp_bounds(node); bounds && (bounds->min > 0 || bounds->max < 0))
    return "QNN leaves out a Clip whose bounds do not hold zero";
  return nullptr;
}

const char* reason_for_float(const ir::Node& node, ElementType type) {
  if (node.is("ReduceLogSumExp")) return "QNN takes it only in float";
  if (node.is("ScatterElements")) return "QNN takes the integers of its updates without their scale";
  const bool lacks_kernel = is_any_of(node, {"Log", "LRN", "Einsum"}) ||
                            (node.is("Resize") && node.attribute<std::string>("mode", "") == "cubic");
  return lacks_kernel && !is_8_bit(type) ? "QNN has no sound 16-bit kernel for it" : nullptr;
}

std::optional<bool> transposes_for_product(const ir::Node& einsum) {
  std::string equation = einsum.attribute<std::string>("equation", "");
  std::erase(equation, ' ');
  const std::size_t length = equation.find(',');
  if (length < 2 || length == std::string::npos || einsum.inputs().size() != 2) return std::nullopt;
  const std::string left = equation.substr(0, length), batch = left.substr(0, length - 2);
  const char row = left[length - 2], inner = left.back(), column = equation.back();
  const std::string letters = left + column;
  if (std::set(letters.begin(), letters.end()).size() != letters.size() || letters.find('.') != std::string::npos)
    return std::nullopt;
  const auto has_right = [&](char first, char second) {
    return equation == text("{0},{1}{2}{3}->{1}{4}{5}", left, batch, first, second, row, column);
  };
  if (!has_right(inner, column) && !has_right(column, inner)) return std::nullopt;
  return has_right(column, inner);
}

bool is_norm_gain(const ir::Use& use) {
  return use.index == 1 && is_any_of(*use.node, {"LayerNormalization", "InstanceNormalization", "RMSNormalization"});
}

}  // namespace qfuse::targets::qnn
