// An activation is a polynomial in x and in one curve of another polynomial in x. Multiplying the graph out and
// comparing coefficients finds it in whatever order an exporter wrote it.
#include <algorithm>
#include <cmath>
#include <numbers>

#include "ir/patterns.h"
#include "ir/queries.h"

namespace qfuse::ir {
namespace {

/// Coefficients by the powers of x and of the curve.
using Polynomial = std::map<std::pair<int, int>, double>;

/// The longest chain of ops in a polynomial.
constexpr int kDepth = 6;

bool is_arithmetic(const Node& node) { return is_any_of(node, {"Add", "Mul", "Div", "Pow"}); }

Polynomial product(const Polynomial& left, const Polynomial& right) {
  Polynomial result;
  for (const auto& [a, first] : left) {
    for (const auto& [b, second] : right) result[{a.first + b.first, a.second + b.second}] += first * second;
  }
  return result;
}

/// Empty if `value` depends on anything but `x`, `curve` and scalars.
std::optional<Polynomial> expand(const Value* value, const Value* x, const Value* curve, int depth = kDepth) {
  if (value == x) return Polynomial{{{1, 0}, 1.0}};
  if (value == curve) return Polynomial{{{0, 1}, 1.0}};
  if (const std::optional<float> number = scalar_beside(*value, *x)) return Polynomial{{{0, 0}, *number}};
  const Node* node = value->producer();
  if (depth == 0 || !node || !is_arithmetic(*node)) return std::nullopt;
  std::optional<Polynomial> left = expand(node->input(0), x, curve, depth - 1);
  if (!left) return std::nullopt;
  const std::optional<float> number = scalar_beside(*node->input(1), *x);
  if (node->is("Div")) return number ? std::optional(product(*left, {{{0, 0}, 1.0 / *number}})) : std::nullopt;
  if (node->is("Pow")) {
    if (left->size() > 1 || (number != 2.0F && number != 3.0F)) return std::nullopt;
    const Polynomial square = product(*left, *left);
    return number == 2.0F ? square : product(square, *left);
  }
  const std::optional<Polynomial> right = expand(node->input(1), x, curve, depth - 1);
  if (!right) return std::nullopt;
  if (node->is("Mul")) return product(*left, *right);
  for (const auto& [powers, coefficient] : *right) (*left)[powers] += coefficient;
  return left;
}

/// Models spell their constants out to five digits or more.
bool is_close(const std::optional<Polynomial>& found, const Polynomial& wanted) {
  return found && std::ranges::equal(*found, wanted, [](const auto& a, const auto& b) {
           return a.first == b.first && std::abs(a.second - b.second) <= 2e-5 * b.second;
         });
}

/// `value`, and what it is computed from by arithmetic.
void add_operands(const Value* value, int depth, Values& found) {
  if (value->constant() || std::ranges::count(found, value) > 0) return;
  found.push_back(value);
  if (depth == 0 || !value->producer() || !is_arithmetic(*value->producer())) return;
  for (const Value* input : value->producer()->inputs()) add_operands(input, depth - 1, found);
}

struct Form {
  Activation function;
  std::string_view curve;
  Polynomial argument, result;
};

const std::vector<Form>& forms() {
  constexpr double kRootOfTwoOverPi = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  static const Polynomial half_gated{{{1, 0}, 0.5}, {{1, 1}, 0.5}};
  static const std::vector<Form> all{
      {Activation::gelu, "Erf", {{{1, 0}, std::numbers::sqrt2 / 2}}, half_gated},
      {Activation::gelu_tanh, "Tanh", {{{1, 0}, kRootOfTwoOverPi}, {{3, 0}, kRootOfTwoOverPi * 0.044715}}, half_gated},
      {Activation::silu, "Sigmoid", {{{1, 0}, 1.0}}, {{{1, 1}, 1.0}}}};
  return all;
}

const Value* input_in(const Form& form, const Node& curve, const Node& last) {
  Values candidates;
  add_operands(curve.input(0), kDepth, candidates);
  const auto found = std::ranges::find_if(candidates, [&](const Value* x) {
    return is_close(expand(curve.input(0), x, nullptr), form.argument) &&
           is_close(expand(last.output(), x, curve.output()), form.result);
  });
  return found == candidates.end() ? nullptr : *found;
}

}  // namespace

std::optional<ActivationMatch> match_activation(const Node& last) {
  if (last.is("Gelu")) {
    const bool approximate = last.attribute<std::string>("approximate", "none") == "tanh";
    return ActivationMatch{last.input(0), approximate ? Activation::gelu_tanh : Activation::gelu};
  }
  if (!is_arithmetic(last) || !last.output()) return std::nullopt;
  constexpr int kCurveDepth = 3;
  Values operands;
  add_operands(last.output(), kCurveDepth, operands);
  for (const Value* operand : operands) {
    for (const Form& form : forms()) {
      const Node* curve = operand->produced_by(form.curve);
      if (const Value* input = curve ? input_in(form, *curve, last) : nullptr)
        return ActivationMatch{input, form.function};
    }
  }
  return std::nullopt;
}

}  // namespace qfuse::ir
