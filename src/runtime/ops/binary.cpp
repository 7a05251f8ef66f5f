// Element-wise ops of several operands, which broadcast.
#include <cmath>
#include <cstring>

#include "core/convert.h"
#include "core/element_type.h"
#include "core/shape.h"
#include "core/strided.h"
#include "runtime/ops/chain.h"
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

template <class Function, Link::Kind Kind>
void arithmetic(Call& call) {
  if (call.input(0).type() != ElementType::float32) return fold_operands<Function>(call);
  call.set_output(run_link(call, call.input(0), {Kind}, &call.input(1)));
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
struct Extremum {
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

/// For ops whose speed matters little: computes in the wide type T, and converts to the first operand's type.
template <class T, class Function>
void combine_as(Call& call, Function function) {
  const Tensor result = combine<T, T>(call, converted(call.input(0), element_type_of<T>()),
                                      converted(call.input(1), element_type_of<T>()), function);
  call.set_output(converted(result, call.input(0).type()));
}

bool is_unsigned(ElementType type) { return name_of(type).starts_with("uint"); }

template <class Function>
void bitwise(Call& call) {
  if (is_floating(call.input(0).type())) fail_element_type(call.input(0).type());
  combine_as<std::uint64_t>(call, Function{});
}

/// A negative count turns into a huge one, and either shifts every bit out.
Operator bit_shift(Setup& setup) {
  return [right = setup.choice<bool>("direction", {"LEFT", "RIGHT"})](Call& call) {
    if (is_floating(call.input(0).type())) fail_element_type(call.input(0).type());
    const bool extends_sign = right && !is_unsigned(call.input(0).type());
    combine_as<std::uint64_t>(call, [=](std::uint64_t x, std::uint64_t count) -> std::uint64_t {
      if (extends_sign) return static_cast<std::int64_t>(x) >> std::min<std::uint64_t>(count, 63);
      if (count >= 64) return 0;
      return right ? x >> count : x << count;
    });
  };
}

struct Remainder {
  bool has_sign_of_dividend;

  double operator()(double a, double b) const {
    const double rest = std::fmod(a, b);
    if (has_sign_of_dividend) return rest;
    if (rest == 0) return std::copysign(0.0, b);
    return (rest < 0) == (b < 0) ? rest : rest + b;
  }
  std::uint64_t operator()(std::uint64_t a, std::uint64_t b) const {
    if (b == 0) fail_input("an integer is divided by zero");
    return a % b;
  }
  std::int64_t operator()(std::int64_t a, std::int64_t b) const {
    if (b == 0) fail_input("an integer is divided by zero");
    const std::int64_t rest = b == -1 ? 0 : a % b;  // the least integer over -1 would trap
    return has_sign_of_dividend || rest == 0 || (rest < 0) == (b < 0) ? rest : rest + b;
  }
};

Operator modulo(Setup& setup) {
  return [remainder = Remainder{setup.flag("fmod")}](Call& call) {
    if (is_floating(call.input(0).type())) return combine_as<double>(call, remainder);
    if (is_unsigned(call.input(0).type())) return combine_as<std::uint64_t>(call, remainder);
    combine_as<std::int64_t>(call, remainder);
  };
}

void mean(Call& call) {
  Tensor sum = converted(call.input(0), ElementType::float64);
  for (std::size_t i = 1; i < call.input_count(); ++i) {
    sum = combine<double, double>(call, sum, converted(call.input(i), ElementType::float64), Wrapping<std::plus<>>{});
  }
  const Tensor count = scalar_tensor(static_cast<double>(call.input_count()));
  call.set_output(converted(combine<double, double>(call, sum, count, Divide{}), call.input(0).type()));
}

/// Wraps around like Mul. A negative power is truncated like Div.
std::int64_t integer_power(std::int64_t base, std::uint64_t exponent, bool is_negative) {
  if (is_negative && base == 0) fail_input("an integer zero is raised to a negative power");
  if (is_negative && base != 1 && base != -1) return 0;
  std::uint64_t result = 1;
  for (std::uint64_t square = base; exponent != 0; exponent /= 2, square *= square) {
    if (exponent % 2 == 1) result *= square;
  }
  return static_cast<std::int64_t>(result);
}

/// Takes 16-bit floats as they are, because only the base decides the type of the result.
void power(Call& call) {
  const ElementType base = call.input(0).type(), exponent = call.input(1).type();
  if (!is_floating(base) && !is_floating(exponent)) {
    combine_as<std::int64_t>(call, [is_signed = !is_unsigned(exponent)](std::int64_t x, std::int64_t y) {
      return integer_power(x, y, is_signed && y < 0);
    });
  } else if (is_floating(base) && base != ElementType::float64) {
    combine_as<float>(call, [](float x, float y) { return y == 2 ? x * x : y == 3 ? x * x * x : std::pow(x, y); });
  } else {
    combine_as<double>(call, [](double x, double y) { return std::pow(x, y); });
  }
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

constexpr OpEntry kBinaryOps[] = {
    {"Add", stateless<arithmetic<Wrapping<std::plus<>>, Link::Kind::add>>},
    {"Sum", stateless<fold_operands<Wrapping<std::plus<>>>>},
    {"Sub", stateless<arithmetic<Wrapping<std::minus<>>, Link::Kind::subtract>>},
    {"Mul", stateless<arithmetic<Wrapping<std::multiplies<>>, Link::Kind::multiply>>},
    {"Div", stateless<arithmetic<Divide, Link::Kind::divide>>},
    {"Min", stateless<fold_operands<Extremum<std::less<>>>>},
    {"Max", stateless<fold_operands<Extremum<std::greater<>>>>},
    {"PRelu", stateless<fold_operands<ParametricRelu>>},
    {"Mean", stateless<mean>},
    {"Mod", modulo},
    {.op = "Pow", .create = stateless<power>, .takes_half = true},
    {"BitShift", bit_shift},
    {"BitwiseAnd", stateless<bitwise<std::bit_and<>>>},
    {"BitwiseOr", stateless<bitwise<std::bit_or<>>>},
    {"BitwiseXor", stateless<bitwise<std::bit_xor<>>>},
    {"Equal", stateless<compare<std::equal_to<>>>},
    {"Less", stateless<compare<std::less<>>>},
    {"LessOrEqual", stateless<compare<std::less_equal<>>>},
    {"Greater", stateless<compare<std::greater<>>>},
    {"GreaterOrEqual", stateless<compare<std::greater_equal<>>>},
    {"And", stateless<logical<std::logical_and<>>>},
    {"Or", stateless<logical<std::logical_or<>>>},
    {"Xor", stateless<logical<std::not_equal_to<>>>},
    {.op = "Where", .create = stateless<where>, .takes_half = true},
};

}  // namespace

std::span<const OpEntry> binary_ops() { return kBinaryOps; }

}  // namespace qfuse::runtime
