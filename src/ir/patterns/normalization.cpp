#include <algorithm>

#include "core/convert.h"
#include "ir/op_traits.h"
#include "ir/patterns.h"

namespace qfuse::ir {
namespace {

using Match = std::optional<NormalizationMatch>;

/// The first input of the producer of `value`, if that is `op`.
const Value* argument_of(const Value* value, std::string_view op) {
  const Node* node = value ? value->produced_by(op) : nullptr;
  return node ? node->input(0) : nullptr;
}

/// x, if `value` is Pow(x, exponent).
const Value* base_of(const Value* value, float exponent) {
  const Node* power = value->produced_by("Pow");
  const Tensor* given = power ? power->constant_input(1) : nullptr;
  if (!given || given->size() != 1 || given->rank() > power->input(0)->rank().value_or(0)) return nullptr;
  return to_scalar<float>(*given) == exponent ? power->input(0) : nullptr;
}

const Value* squared_in(const Value* value) {
  const Node* product = value->produced_by("Mul");
  return product && product->input(0) == product->input(1) ? product->input(0) : base_of(value, 2);
}

const Value* under_root(const Value* value) {
  const Value* radicand = argument_of(value, "Sqrt");
  return radicand || !value ? radicand : base_of(value, 0.5F);
}

const Value* under_inverse_root(const Value* value) {
  const Node* division = value->produced_by("Div");
  if (division && scalar_beside(*division->input(0), *division->input(1)) == 1.0F)
    return under_root(division->input(1));
  const Value* radicand = under_root(argument_of(value, "Reciprocal"));
  return radicand ? radicand : base_of(value, -0.5F);
}

/// x, if `value` is x minus its mean over the axes from `axis` on.
const Value* centred_in(const Value* value, std::int64_t axis) {
  const Node* difference = value->produced_by("Sub");
  const Node* mean = difference ? difference->input(1)->produced_by("ReduceMean") : nullptr;
  return mean && mean->input(0) == difference->input(0) && first_trailing_axis(*mean) == axis ? mean->input(0)
                                                                                              : nullptr;
}

/// numerator / sqrt(radicand)
Match match_quotient(const Value* numerator, const Value* radicand) {
  const Node* sum = radicand ? radicand->produced_by("Add") : nullptr;
  if (!sum) return std::nullopt;
  const std::size_t side = sum->input(0)->constant() ? 1 : 0;
  const std::optional<float> epsilon = scalar_beside(*sum->input(1 - side), *sum->input(side));
  const Node* mean = sum->input(side)->produced_by("ReduceMean");
  const std::optional<std::int64_t> axis = mean ? first_trailing_axis(*mean) : std::nullopt;
  const Value* squared = mean ? squared_in(mean->input(0)) : nullptr;
  if (!epsilon || !axis || !squared) return std::nullopt;
  // Hand-written layers subtract the mean twice, once for the variance and once for the result.
  const Value* input = centred_in(numerator, *axis);
  const bool centres = input && input == centred_in(squared, *axis);
  if (!centres && squared != numerator) return std::nullopt;
  return NormalizationMatch{centres ? input : numerator, nullptr, nullptr, *epsilon, *axis, centres};
}

Match match_unscaled(const Node& last) {
  if (last.is("Div")) return match_quotient(last.input(0), under_root(last.input(1)));
  if (!last.is("Mul")) return std::nullopt;
  const Match found = match_quotient(last.input(0), under_inverse_root(last.input(1)));
  return found ? found : match_quotient(last.input(1), under_inverse_root(last.input(0)));
}

/// Whether it is a float32 constant that varies only along the normalized axes, and does not enlarge the input.
bool fits(const Value& operand, const NormalizationMatch& match) {
  const Tensor* constant = operand.constant();
  if (!constant || constant->type() != ElementType::float32) return false;
  const std::int64_t rank = std::ssize(constant->shape());
  const auto& shape = match.input->type.shape;
  if (rank > (shape ? std::ssize(*shape) : -match.axis)) return false;
  for (std::int64_t axis = -rank; axis < 0; ++axis) {
    const std::int64_t length = constant->shape().end()[axis];
    if (length != 1 && (axis < match.axis || (shape && shape->end()[axis].size.value_or(length) != length)))
      return false;
  }
  return true;
}

/// A norm that `match_before` finds on one side of `last`, with the other side as its `operand`.
Match extended(const Node& last, Match (*match_before)(const Node&), const Value* NormalizationMatch::* operand) {
  const std::size_t side = last.input(0)->constant() ? 1 : 0;
  const Node* before = last.input(side)->producer();
  Match found = before && last.input(1 - side)->constant() ? match_before(*before) : std::nullopt;
  if (!found || !fits(*last.input(1 - side), *found)) return std::nullopt;
  (*found).*operand = last.input(1 - side);
  return found;
}

Match match_unshifted(const Node& last) {
  const Match found = match_unscaled(last);
  return found || !last.is("Mul") ? found : extended(last, match_unscaled, &NormalizationMatch::scale);
}

Match match_op(const Node& node) {
  std::int64_t axis = node.integer("axis", -1);
  if (axis >= 0) axis -= static_cast<std::int64_t>(node.input(0)->rank().value_or(0));
  const NormalizationMatch match{
      node.input(0), node.input(1), node.input(2), node.attribute("epsilon", 1e-5F), axis, has_trait(node, kCentres)};
  const bool plain = axis < 0 && fits(*match.scale, match) && (!match.bias || fits(*match.bias, match));
  return plain ? Match(match) : std::nullopt;
}

}  // namespace

std::optional<float> scalar_beside(const Value& constant, const Value& other) {
  const Tensor* tensor = constant.constant();
  if (!tensor || tensor->type() != ElementType::float32 || tensor->size() != 1) return std::nullopt;
  return tensor->rank() <= other.rank().value_or(0) ? std::optional(tensor->values<float>()[0]) : std::nullopt;
}

std::optional<std::int64_t> first_trailing_axis(const Node& reduction) {
  if (reduction.integer("keepdims", 1) == 0) return std::nullopt;
  Shape axes = reduction.constant_input(1) ? to_vector<std::int64_t>(*reduction.constant_input(1))
                                           : reduction.attribute("axes", Shape{});
  for (std::int64_t& axis : axes) {
    if (axis >= 0) axis -= static_cast<std::int64_t>(reduction.input(0)->rank().value_or(0));
  }
  std::ranges::sort(axes);
  for (std::int64_t i = 0; i < std::ssize(axes); ++i) {
    if (axes[i] != i - std::ssize(axes)) return std::nullopt;
  }
  return axes.empty() ? std::nullopt : std::optional(axes[0]);
}

Match match_normalization(const Node& last) {
  if (has_trait(last, kNormalizesRows)) return match_op(last);
  return last.is("Add") ? extended(last, match_unshifted, &NormalizationMatch::bias) : match_unshifted(last);
}

}  // namespace qfuse::ir
