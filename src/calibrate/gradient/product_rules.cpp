#include "calibrate/gradient/rules.h"
#include "core/shape.h"
#include "core/strided.h"
#include "runtime/ops/plane_windows.h"

namespace qfuse::calibrate {
namespace {

using OtherOp = GradientTools::OtherOp;

/// Inputs and outputs change places within each group, and the taps are reversed.
Tensor mirrored(const Tensor& weight, std::int64_t groups) {
  Shape shape = weight.shape();
  const std::int64_t taps = element_count(shape, 2, shape.size());
  Tensor result = transposed(weight.reshaped({groups, shape[0] / groups, shape[1], taps}), {0, 2, 1, 3});
  const std::span<float> values = result.values<float>();
  for (auto filter = values.begin(); filter != values.end(); filter += taps) std::reverse(filter, filter + taps);
  shape[1] = std::exchange(shape[0], shape[1] * groups) / groups;
  return result.reshaped(shape);
}

OtherOp adjoint_of_conv(const ir::Node& conv, const Shape& input) {
  const Tensor& weight = *conv.constant_input(1);
  const runtime::PlaneWindows windows = runtime::windows_of(conv, input);
  const std::size_t count = windows.axes().size();
  Shape strides, dilations, unread, pads(2 * count), mirrored_pads(2 * count);
  for (std::size_t i = 0; i < count; ++i) {
    const kernels::WindowAxis& axis = windows.axes()[i];
    strides.push_back(axis.stride);
    dilations.push_back(axis.dilation);
    const std::int64_t overhang =
        (axis.output - 1) * axis.stride + runtime::span_of(axis) - axis.pad_begin - axis.input;
    unread.push_back(std::max<std::int64_t>(-overhang, 0));
    pads[i] = axis.pad_begin;
    pads[count + i] = std::max<std::int64_t>(overhang, 0);
    for (const std::size_t end : {i, count + i}) mirrored_pads[end] = runtime::span_of(axis) - 1 - pads[end];
  }
  const std::int64_t groups = conv.integer("group", 1);
  // Without strides the adjoint is a Conv too, which is the faster op.
  if (std::ranges::max(strides) == 1 && std::ranges::min(mirrored_pads) >= 0)
    return {"Conv", {{"dilations", dilations}, {"group", groups}, {"pads", mirrored_pads}}, mirrored(weight, groups)};
  return {
      "ConvTranspose",
      {{"dilations", dilations}, {"group", groups}, {"output_padding", unread}, {"pads", pads}, {"strides", strides}},
      weight};
}

Tensor with_last_two_swapped(const Tensor& tensor) {
  Shape order = all_axes(tensor.rank());
  std::swap(order[order.size() - 1], order[order.size() - 2]);
  return transposed(tensor, order);
}

}  // namespace

void pull_conv(const BackStep& step) {
  const ir::Value* input = step.node.input(0);
  if (!step.wants(input)) return;
  const Shape& shape = step.shape_of(input);
  step.give(input,
            step.tools.run_other(step.node, shape, [&] { return adjoint_of_conv(step.node, shape); }, step.gradient()));
}

void pull_conv_transpose(const BackStep& step) {
  const ir::Value* input = step.node.input(0);
  if (!step.wants(input)) return;
  const auto make = [&] {
    ir::Attributes attributes = step.node.spec().attributes;
    attributes.erase("output_padding");
    attributes.erase("output_shape");
    return OtherOp{"Conv", attributes, *step.node.constant_input(1)};
  };
  step.give(input, step.tools.run_other(step.node, {}, make, step.gradient()));
}

void pull_matrix_product(const BackStep& step) {
  const ir::Node& node = step.node;
  const ir::Value *left = node.input(0), *right = node.input(1);
  if (step.wants(node.input(2))) step.give_summed(node.input(2), step.gradient());
  if (step.shape_of(left).size() < 2 || step.shape_of(right).size() < 2) return;
  const bool left_swapped = node.integer("transA", 0) != 0, right_swapped = node.integer("transB", 0) != 0;
  const auto swapped_if = [](bool condition, const Tensor& tensor) {
    return condition ? with_last_two_swapped(tensor) : tensor;
  };
  if (right->constant() && right->constant()->rank() == 2) {
    if (!step.wants(left)) return;
    const auto make = [&] {
      return OtherOp{"Gemm", {{"transB", std::int64_t{right_swapped ? 0 : 1}}}, *right->constant()};
    };
    Shape shape = step.gradient().shape();
    const Tensor rows = step.gradient().reshaped({element_count(shape, 0, shape.size() - 1), shape.back()});
    const Tensor gradient = step.tools.run_other(node, {}, make, rows);
    return step.give(left, swapped_if(left_swapped, gradient).reshaped(step.shape_of(left)));
  }
  const auto multiply = [&](const Tensor& first, const Tensor& second) {
    return step.tools.run_other(node, {}, [] { return OtherOp{"MatMul"}; }, first, &second);
  };
  if (step.wants(left))
    step.give_summed(
        left, swapped_if(left_swapped, multiply(step.gradient(), swapped_if(!right_swapped, step.values_of(right)))));
  if (step.wants(right))
    step.give_summed(
        right, swapped_if(right_swapped, multiply(swapped_if(!left_swapped, step.values_of(left)), step.gradient())));
}

}  // namespace qfuse::calibrate
