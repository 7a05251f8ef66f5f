// Element-wise ops of several operands, which broadcast.
#include <cmath>
#include <cstring>

#include "core/convert.h"
#include "core/element_type.h"
#include "core/shape.h"
#include "core/strided.h"
#include "runtime/registry.h"

namespace qfuse::runtime {
namespace {

template <class A, class B, class Function>
Tensor combine(Call& call, const Tensor& left, const Tensor& right, Function function) {
  using Result = decltype(function(A{}, B{}));
  Tensor result = call.temporary(element_type_of<Result>(), broadcast_shape(left.shape(), right.shape()));
  const Shape strides[] = {broadcast_strides(left.shape(), result.shape()),
                           broadcast_strides(right.shape(), result.shape())};
  const A* const all_a = left.values<A>().data();
  const B* const all_b = right.values<B>().data();
  Result* const all_out = result.values<Result>().data();
  for_each_run(result.shape(), strides, [&](const Run& run) {
    const A* a = all_a + run.offset[0];
    const B* b = all_b + run.offset[1];
    Result* out = all_out + run.position;
    // Each step is 0 or 1. Separate loops let the compiler vectorize them.
    if (run.step[0] == 0) {
      std::transform(b, b + run.length, out, [&, x = *a](B y) { return function(x, y); });
    } else if (run.step[1] == 0) {
      std::transform(a, a + run.length, out, [&, y = *b](A x) { return function(x, y); });
    } else {
      std::transform(a, a + run.length, b, out, function);
    }
  });
  return result;
}

/// Folds any number of operands from the left.
template <class Function>
void fold_operands(Call& call) {
  Tensor result = call.input(0);
  for (std::size_t i = 1; i < call.input_count(); ++i) {
    visit_number(result.type(), [&]<class T>() { result = combine<T, T>(call, result, call.input(i), Function{}); });
  }
  call.set_output(result);
}

/// Integers wrap around, as they do in other runtimes, where signed overflow in C++ is undefined.
template <class Function>
struct Wrapping {
  template <class T>
  T operator()(T a, T b) const {
    if constexpr (std::is_integral_v<T>) {
      using Unsigned = std::make_unsigned_t<decltype(a + b)>;
      return static_cast<T>(Function{}(static_cast<Unsigned>(a), static_cast<Unsigned>(b)));
    } else {
      return Function{}(a, b);
    }
  }
};

struct Divide {
  template <class T>
  T operator()(T a, T b) const {
    if constexpr (std::is_integral_v<T>) {
      if (b == 0) fail_input("an integer is divided by zero");
      if (std::is_signed_v<T> && b == static_cast<T>(-1)) return Wrapping<std::minus<>>{}(T{0}, a);
    }
    return static_cast<T>(a / b);
  }
};

template <class Order>
struct Extreme {
  template <class T>
  T operator()(T a, T b) const {
    return Order{}(b, a) || std::isnan(b) ? b : a;
  }
};

struct ParametricRelu {
  template <class T>
  T operator()(T x, T slope) const {
    return x > 0 ? x : Wrapping<std::multiplies<>>{}(x, slope);
  }
};

template <class Order>
void compare(Call& call) {
  visit_number_or_bool(call.input(0).type(),
                       [&]<class T>() { call.set_output(combine<T, T>(call, call.input(0), call.input(1), Order{})); });
}

template <class Function>
void logical(Call& call) {
  call.set_output(combine<bool, bool>(call, call.input(0), call.input(1), Function{}));
}

void power(Call& call) {
  const Tensor& base = call.input(0);
  if (base.type() == ElementType::float32) {
    const Tensor exponent = converted(call.input(1), ElementType::float32);
    call.set_output(
        combine<float, float>(call, base, exponent, [](float x, float y) { return y == 2 ? x * x : std::pow(x, y); }));
    return;
  }
  const Tensor result = combine<double, double>(call, converted(base, ElementType::float64),
                                                converted(call.input(1), ElementType::float64),
                                                [](double x, double y) { return std::pow(x, y); });
  call.set_output(converted(result, base.type()));
}

void where(Call& call) {
  const Tensor &condition = call.input(0), &yes = call.input(1), &no = call.input(2);
  if (yes.type() != no.type()) fail_input("expected operands of one type, found {} and {}", yes.type(), no.type());
  Tensor& result =
      call.output(yes.type(), broadcast_shape(condition.shape(), broadcast_shape(yes.shape(), no.shape())));
  const Shape strides[] = {broadcast_strides(condition.shape(), result.shape()),
                           broadcast_strides(yes.shape(), result.shape()),
                           broadcast_strides(no.shape(), result.shape())};
  const std::span<const bool> chosen = condition.values<bool>();
  visit_by_size(yes.type(), [&]<std::int64_t Size>() {
    for_each_run(result.shape(), strides, [&](const Run& run) {
      for (std::int64_t i = 0; i < run.length; ++i) {
        const std::size_t side = chosen[run.offset[0] + i * run.step[0]] ? 1 : 2;
        const std::byte* from = (side == 1 ? yes : no).bytes() + (run.offset[side] + i * run.step[side]) * Size;
        std::memcpy(result.bytes() + (run.position + i) * Size, from, Size);
      }
    });
  });
}

constexpr OpEntry kOps[] = {
    {"Add", stateless<fold_operands<Wrapping<std::plus<>>>>},
    {"Sum", stateless<fold_operands<Wrapping<std::plus<>>>>},
    {"Sub", stateless<fold_operands<Wrapping<std::minus<>>>>},
    {"Mul", stateless<fold_operands<Wrapping<std::multiplies<>>>>},
    {"Div", stateless<fold_operands<Divide>>},
    {"Min", stateless<fold_operands<Extreme<std::less<>>>>},
    {"Max", stateless<fold_operands<Extreme<std::greater<>>>>},
    {"PRelu", stateless<fold_operands<ParametricRelu>>},
    {"Pow", stateless<power>},
    {"Equal", stateless<compare<std::equal_to<>>>},
    {"Less", stateless<compare<std::less<>>>},
    {"LessOrEqual", stateless<compare<std::less_equal<>>>},
    {"Greater", stateless<compare<std::greater<>>>},
    {"GreaterOrEqual", stateless<compare<std::greater_equal<>>>},
    {"And", stateless<logical<std::logical_and<>>>},
    {"Or", stateless<logical<std::logical_or<>>>},
    {"Xor", stateless<logical<std::not_equal_to<>>>},
    {"Where", stateless<where>},
};

}  // namespace

std::span<const OpEntry> binary_ops() { return kOps; }

}  // namespace qfuse::runtime
