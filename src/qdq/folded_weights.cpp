#include "qdq/folded_weights.h"

#include <algorithm>
#include <cmath>

#include "core/shape.h"
#include "ir/op_facts.h"

namespace qfuse::qdq {
namespace {

/// The axis along which the Mul after the Cast scales its integers. Empty if the two are no stored weight.
std::optional<std::int64_t> scaled_axis(const ir::Node& cast) {
  const Tensor* integers = cast.is("Cast") ? cast.constant_input(0) : nullptr;
  if (!integers || integers->rank() < 2 ||
      (integers->type() != ElementType::int8 && integers->type() != ElementType::int16))
    return std::nullopt;
  const ir::Node* scaling = cast.output() ? cast.output()->sole_consumer() : nullptr;
  const Tensor* scales = scaling && scaling->is("Mul") ? ir::float_constant(*scaling, 1) : nullptr;
  if (!scales || scales->rank() != integers->rank()) return std::nullopt;
  const auto longest = std::ranges::max_element(scales->shape());
  const std::int64_t axis = longest - scales->shape().begin();
  const bool fits = std::cmp_equal(*longest, scales->size()) && (*longest == 1 || *longest == integers->shape()[axis]);
  const auto is_scale = [](float scale) { return scale > 0 && std::isfinite(scale); };
  return fits && std::ranges::all_of(scales->values<float>(), is_scale) ? std::optional(axis) : std::nullopt;
}

}  // namespace

ir::Outcome fold_weight(const ir::Node& dequantize) {
  if (!folds(&dequantize)) return ir::no_match;
  const ir::Value *integers = dequantize.input(0), *scales = dequantize.input(1);
  Shape shape(integers->constant()->rank(), 1);
  if (scales->constant()->size() > 1)
    shape[resolve_axis(dequantize.integer("axis", 1), shape.size())] =
        static_cast<std::int64_t>(scales->constant()->size());
  ir::Patch patch;
  const ir::NodeSpec cast{
      .op = "Cast", .inputs = {integers}, .attributes = {{"to", static_cast<std::int64_t>(ElementType::float32)}}};
  patch.add({.op = "Mul",
             .inputs = {patch.compute(integers->name() + "_cast", cast, dequantize.output()->type),
                        patch.constant(scales->name(), scales->constant()->reshaped(shape))},
             .outputs = dequantize.outputs()});
  return patch;
}

ir::Outcome unfold_weight(const ir::Node& cast) {
  const std::optional<std::int64_t> axis = scaled_axis(cast);
  if (!axis) return ir::no_match;
  const ir::Node& scaling = *cast.output()->sole_consumer();
  const Tensor& scales = *scaling.constant_input(1);
  const auto count = static_cast<std::int64_t>(scales.size());
  ir::Patch patch;
  patch.add({.op = "DequantizeLinear",
             .inputs = {cast.input(0),
                        patch.constant(scaling.input(1)->name(), scales.reshaped(count > 1 ? Shape{count} : Shape{}))},
             .outputs = scaling.outputs(),
             .attributes = {{"axis", *axis}, {kFolds, std::int64_t{1}}}});
  return patch;
}

bool is_folded_weight(const ir::Value* value) {
  const ir::Node* scaling = value ? value->produced_by("Mul") : nullptr;
  const ir::Node* cast = scaling ? scaling->input(0)->produced_by("Cast") : nullptr;
  return cast && scaled_axis(*cast);
}

}  // namespace qfuse::qdq
