// The tidying rules that do no arithmetic on weights.
#include <algorithm>

#include "core/convert.h"
#include "core/shape.h"
#include "ir/op_facts.h"
#include "ir/queries.h"
#include "ir/tidy.h"

namespace qfuse::ir {
namespace {

bool all_equal(const Shape& values, std::int64_t expected) {
  return std::ranges::all_of(values, [&](std::int64_t value) { return value == expected; });
}

std::optional<Tensor> as_tensor(const Attribute& attribute) {
  if (const auto* tensor = std::get_if<Tensor>(&attribute)) return *tensor;
  if (const auto* number = std::get_if<float>(&attribute)) return scalar_tensor(*number);
  if (const auto* number = std::get_if<std::int64_t>(&attribute)) return scalar_tensor(*number);
  if (const auto* numbers = std::get_if<std::vector<float>>(&attribute)) return vector_tensor(*numbers);
  if (const auto* numbers = std::get_if<Shape>(&attribute)) return vector_tensor(*numbers);
  return std::nullopt;
}

bool is_no_op(const Node& node) {
  if (node.is("Identity") || (node.is("Sum") && node.inputs().size() == 1)) return true;
  if (node.is("Cast")) return node.integer("to", -1) == static_cast<std::int64_t>(node.input(0)->type.element);
  if (node.is("Pad")) return node.constant_input(1) && all_equal(to_vector<std::int64_t>(*node.constant_input(1)), 0);
  if (node.is("Transpose")) {
    const Shape order = node.attribute("perm", Shape{});
    return !order.empty() && node.input(0)->rank() == order.size() && order == all_axes(order.size());
  }
  const Value* mask = node.output(1);
  if (!node.is("Dropout") || is_used(mask)) return false;
  return !node.input(2) || (node.constant_input(2) && !to_scalar<bool>(*node.constant_input(2)));
}

/// A Pad's amounts for every axis: all the beginnings, then all the ends.
std::optional<Shape> constant_pads(const Node& pad, std::size_t rank) {
  if (!pad.constant_input(1) || (pad.input(3) && !pad.constant_input(3))) return std::nullopt;
  const Shape given = to_vector<std::int64_t>(*pad.constant_input(1));
  const Shape axes = pad.input(3) ? to_vector<std::int64_t>(*pad.constant_input(3)) : all_axes(rank);
  if (given.size() != 2 * axes.size()) return std::nullopt;
  Shape pads(2 * rank);
  for (std::size_t i = 0; i < axes.size(); ++i) {
    pads[resolve_axis(axes[i], rank)] = given[i];
    pads[rank + resolve_axis(axes[i], rank)] = given[axes.size() + i];
  }
  return pads;
}

}  // namespace

Outcome lift_constant(const Node& node) {
  if (!node.is("Constant")) return no_match;
  if (node.spec().attributes.size() != 1) fail_input("expected exactly one attribute");
  std::optional<Tensor> tensor = as_tensor(node.spec().attributes.begin()->second);
  if (!tensor) return Declined{"it is no dense tensor of numbers"};
  Patch patch;
  patch.make_constant(*node.output(), std::move(*tensor));
  return patch;
}

Outcome drop_no_op(const Node& node) {
  if (!is_no_op(node)) return no_match;
  if (node.is("Identity") && replacing_needs_identity(*node.output(), *node.input(0))) {
    return Declined{"it gives a graph output its name"};
  }
  return bypass(node);
}

Outcome fold_pad_into_conv(const Node& conv) {
  const Node* pad = conv.is("Conv") ? conv.input(0)->produced_by("Pad") : nullptr;
  if (!pad) return no_match;
  const Tensor* fill = pad->constant_input(2);
  if (pad->attribute<std::string>("mode", "constant") != "constant" ||
      (pad->input(2) && (!fill || to_scalar<float>(*fill) != 0))) {
    return Declined{"the padding is not zeros"};
  }
  const auto auto_pad = conv.attribute<std::string>("auto_pad", "NOTSET");
  if (auto_pad != "NOTSET" && auto_pad != "VALID") return Declined{"the convolution computes its own padding"};
  const std::size_t rank = conv.input(1)->rank().value_or(0);
  const std::optional<Shape> extra = rank >= 3 ? constant_pads(*pad, rank) : std::nullopt;
  if (!extra) return Declined{"the amounts of padding are not constant"};

  Shape pads = conv.attribute("pads", Shape(2 * (rank - 2)));
  if (pads.size() != 2 * (rank - 2)) fail_input("expected {} pads, found {}", 2 * (rank - 2), pads.size());
  for (std::size_t i = 0; i < extra->size(); ++i) {
    const std::size_t axis = i % rank;
    if ((*extra)[i] < 0 || (axis < 2 && (*extra)[i] != 0))
      return Declined{"the Pad crops, or pads the batch or channels"};
    if ((*extra)[i] > INT32_MAX) return Declined{"the padding is too large"};
    if (axis >= 2) pads[i / rank * (rank - 2) + axis - 2] += (*extra)[i];
  }
  NodeSpec spec = conv.spec();
  spec.inputs[0] = pad->input(0);
  spec.attributes.erase("auto_pad");
  spec.attributes["pads"] = pads;
  return replacement_node(std::move(spec));
}

Outcome spatial_mean_to_pool(const Node& mean) {
  if (!mean.is("ReduceMean") || mean.input(0)->type.element != ElementType::float32) return no_match;
  // Rank 3 is left alone: there a mean over the last axis is nearly always part of a layer normalization.
  const std::size_t rank = mean.input(0)->rank().value_or(0);
  const Shape axes =
      mean.constant_input(1) ? to_vector<std::int64_t>(*mean.constant_input(1)) : mean.attribute("axes", Shape{});
  if (rank < 4) return no_match;
  const std::vector<bool> reduced = axis_mask(axes, rank);
  for (std::size_t axis = 0; axis < rank; ++axis) {
    if (reduced[axis] != (axis >= 2)) return no_match;
  }

  NodeSpec pool{.op = "GlobalAveragePool", .inputs = {mean.input(0)}, .outputs = mean.outputs(), .name = mean.name()};
  if (mean.integer("keepdims", 1) != 0) return replacement_node(std::move(pool));
  Patch patch;
  const Value* pooled = patch.compute(mean.output()->name() + "_pooled", std::move(pool));
  patch.add({.op = "Flatten", .inputs = {pooled}, .outputs = mean.outputs()});
  return patch;
}

Outcome resolve_cast_like(const Node& cast) {
  if (!cast.is("CastLike") || cast.input(1)->type.element == ElementType::undefined) return no_match;
  NodeSpec spec = cast.spec();
  spec.op = "Cast";
  spec.attributes["to"] = static_cast<std::int64_t>(cast.input(1)->type.element);
  spec.inputs.resize(1);
  return replacement_node(std::move(spec));
}

Outcome drop_unit_dilations(const Node& pool) {
  if (!pool.is("AveragePool") || !all_equal(pool.attribute("dilations", Shape{0}), 1)) return no_match;
  NodeSpec spec = pool.spec();
  spec.attributes.erase("dilations");
  return replacement_node(std::move(spec));
}

}  // namespace qfuse::ir
