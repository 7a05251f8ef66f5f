#include "targets/onnxruntime/layouts.h"

#include <algorithm>

#include "core/shape.h"
#include "ir/known_shapes.h"
#include "ir/op_traits.h"
#include "ir/queries.h"
#include "targets/onnxruntime/quick_forms.h"

namespace qfuse::targets::onnxruntime {
namespace {

/// A blocked kernel pads the channels to whole blocks, but only from a multiple of this.
constexpr std::int64_t kChannelAlignment = 4;

bool is_image_pool(const ir::Node& node) {
  return ir::is_any_of(node, {"MaxPool", "AveragePool", "GlobalAveragePool", "GlobalMaxPool"});
}

}  // namespace

Layouts::Layouts(const TimedGraph& timed, std::int64_t block) : extents_(timed.extents), block_(block) {
  const auto is_known = [&](const ir::Value* value) { return !value || value->constant() || folded_.contains(value); };
  ir::for_each_node(timed.graph, [&](const ir::Node& node) {
    const bool is_constant =
        node.subgraphs().empty() && !ir::draws_random_numbers(node) && std::ranges::all_of(node.inputs(), is_known);
    if (is_constant || (node.is("Shape") && ir::static_shape(*node.input(0)))) {
      folded_.insert(node.outputs().begin(), node.outputs().end());
      return;
    }
    const bool is_stem = node.is("Conv") && kind_of(node) == ConvKind::stem;
    if (keeps_blocks(node)) block_readers_.insert(&node);
    if (reads_blocks(node) || is_stem) blocked_.insert(node.output());
    if (keeps_channels_last(node)) channels_last_.insert(node.outputs().begin(), node.outputs().end());
  });
}

const Shape& Layouts::shape_of(const ir::Value* value) const {
  static const Shape unknown;
  if (!value) return unknown;
  if (value->constant()) return value->constant()->shape();
  const auto found = extents_.find(value->name());
  return found == extents_.end() ? unknown : found->second.shape;
}

double Layouts::size_of(const ir::Value* value) const { return static_cast<double>(element_count(shape_of(value))); }

double Layouts::rows_of(const ir::Value* value, bool is_image) const {
  const Shape& shape = shape_of(value);
  if (shape.size() < 2) return 1;
  return size_of(value) / static_cast<double>(std::max<std::int64_t>(is_image ? shape[1] : shape.back(), 1));
}

double Layouts::count_of(const ir::Node& node) const {
  for (const ir::Value* output : node.outputs()) {
    const auto found = output && !folded_.contains(output) ? extents_.find(output->name()) : extents_.end();
    if (found != extents_.end()) return found->second.count;
  }
  return 0;
}

ConvKind Layouts::kind_of(const ir::Node& conv) const {
  const Shape& weight = shape_of(conv.input(1));
  const std::int64_t groups = conv.integer("group", 1);
  if (weight.size() != 4 || !(conv.constant_input(1) || folded_.contains(conv.input(1)))) return ConvKind::plain;
  if (groups == 1) {
    if (weight[1] < block_) return ConvKind::stem;
    return weight[1] % kChannelAlignment == 0 ? ConvKind::blocked : ConvKind::plain;
  }
  if (weight[0] % kChannelAlignment != 0) return ConvKind::plain;
  if (weight[1] == 1 && weight[0] == groups * depth_multiplier(conv)) return ConvKind::depthwise;
  return weight[1] % block_ == 0 && weight[0] / groups % block_ == 0 ? ConvKind::blocked : ConvKind::plain;
}

bool Layouts::keeps_blocks(const ir::Node& node) const {
  if (node.is("Conv")) return kind_of(node) == ConvKind::blocked || kind_of(node) == ConvKind::depthwise;
  const Shape& shape = shape_of(node.output());
  if (shape.size() != 4) return false;
  if (is_image_pool(node)) return shape[1] % block_ == 0;
  const ir::Value* input = node.input(0);
  if (ir::is_any_of(node, {"Relu", "Sigmoid", "Tanh", "HardSigmoid", "HardSwish", "BatchNormalization", "Resize"}))
    return is_blocked(input);
  if (ir::is_any_of(node, {"Clip", "LeakyRelu"}))
    return is_blocked(input) && input->produced_by("Conv");  // as a part of it
  if (node.is("Mul") && node.constant_input(1)) return is_blocked(input) && node.constant_input(1)->size() > 1;
  const auto fits = [&](const ir::Value* operand) {
    if (!is_blocked(operand)) return false;
    return node.is("Concat") ? node.integer("axis", 0) == 1 && shape_of(operand)[1] % block_ == 0
                             : shape_of(operand) == shape;
  };
  return ir::is_any_of(node, {"Add", "Sum", "Mul", "Concat"}) && std::ranges::all_of(node.inputs(), fits);
}

bool Layouts::keeps_channels_last(const ir::Node& node) const {
  if (node.is("Conv") || is_image_pool(node)) return true;
  const bool minds =
      has_trait(node, ir::kReshapes | ir::kTransposes) ||
      ir::is_any_of(node, {"ConvTranspose", "MatMul", "Gather", "Shape", "DepthToSpace", "SpaceToDepth"});
  return !minds && std::ranges::any_of(node.inputs(), [&](const ir::Value* input) { return is_channels_last(input); });
}

}  // namespace qfuse::targets::onnxruntime
