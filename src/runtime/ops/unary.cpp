// Pointwise ops: each output element is one function of the same input element.
#include <cmath>
#include <limits>

#include "core/convert.h"
#include "core/element_type.h"
#include "kernels/elementwise.h"
#include "runtime/ops/chain.h"
#include "runtime/registry.h"

namespace qfuse::runtime {
namespace {

using kernels::FloatFunction;

template <class T, class Function>
void map(Call& call, Function function) {
  const std::span<const T> input = call.input(0).values<T>();
  std::transform(input.begin(), input.end(), call.output_like(call.input(0)).values<T>().begin(), function);
}

template <class Function>
Operator on_reals(Function function) {
  return [=](Call& call) {
    visit_among<float, double>(call.input(0).type(),
                               [&]<class T>() { map<T>(call, [=](T x) { return static_cast<T>(function(x)); }); });
  };
}

template <class Function>
Operator on_numbers(Function function) {
  return [=](Call& call) {
    visit_number(call.input(0).type(),
                 [&]<class T>() { map<T>(call, [=](T x) { return static_cast<T>(function(x)); }); });
  };
}

/// float32 takes the SIMD kernel, and other types `fallback`.
Operator vectorized(FloatFunction function, Operator fallback) {
  return [function, fallback = std::move(fallback)](Call& call) {
    const Tensor& input = call.input(0);
    if (input.type() != ElementType::float32) return fallback(call);
    kernels::map_floats(call.kernels(), function, input.values<float>().data(), std::ssize(input.values<float>()),
                        call.output_like(input).values<float>().data());
  };
}

Operator vectorized(Link link, Operator fallback) {
  return [link, fallback = std::move(fallback)](Call& call) {
    call.input(0).type() == ElementType::float32 ? void(call.set_output(run_link(call, call.input(0), link)))
                                                 : fallback(call);
  };
}

/// Wraps at an integer type's minimum, where a plain minus is undefined.
template <class T>
T negated(T x) {
  if constexpr (std::is_integral_v<T>) {
    return static_cast<T>(0 - static_cast<std::uint64_t>(x));
  } else {
    return -x;
  }
}

template <class T>
T magnitude(T x) {
  if constexpr (std::is_floating_point_v<T>) return std::abs(x);
  return std::signbit(static_cast<double>(x)) ? negated(x) : x;
}

/// Zero and NaN stay as they are.
template <class T>
T sign(T x) {
  if (x > 0) return 1;
  return static_cast<double>(x) < 0 ? static_cast<T>(-1) : x;
}

template <class T>
T hard_sigmoid(T x, float alpha, float beta) {
  return std::min<T>(std::max<T>(alpha * x + beta, 0), 1);
}

template <class T>
T softplus(T x) {
  return std::max<T>(x, 0) + std::log1p(std::exp(-std::abs(x)));
}

void clip(Call& call) {
  visit_number(call.input(0).type(), [&]<class T>() {
    using Limits = std::numeric_limits<T>;
    const T greatest = Limits::has_infinity ? Limits::infinity() : Limits::max();
    const T least = Limits::has_infinity ? negated(greatest) : Limits::min();
    const T min = call.scalar_or(1, least);
    const T max = call.scalar_or(2, greatest);
    if constexpr (std::is_same_v<T, float>) {
      call.set_output(run_link(call, call.input(0), {Link::Kind::clamp, min, max}));
    } else {
      map<T>(call, [=](T x) { return std::min(std::max(x, min), max); });
    }
  });
}

Operator gelu(Setup& setup) {
  const bool approximate = setup.choice<bool>("approximate", {"none", "tanh"});
  return vectorized(approximate ? FloatFunction::gelu_tanh : FloatFunction::gelu,
                    [](Call& call) { fail_element_type(call.input(0).type()); });
}

Operator silu(Setup& /*setup*/) {
  return vectorized(FloatFunction::silu, on_reals([](auto x) { return x / (1 + std::exp(-x)); }));
}

Operator leaky_relu(Setup& setup) {
  const float alpha = setup.real("alpha", 0.01F);
  return vectorized({Link::Kind::leaky_relu, alpha}, on_reals([=](auto x) { return x * (x < 0 ? alpha : 1.0F); }));
}

Operator elu(Setup& setup) {
  return on_reals([alpha = setup.real("alpha", 1)](auto x) { return x < 0 ? alpha * std::expm1(x) : x; });
}

Operator hard_sigmoid_op(Setup& setup) {
  const float alpha = setup.real("alpha", 0.2F), beta = setup.real("beta", 0.5F);
  return vectorized({Link::Kind::hard_sigmoid, alpha, beta},
                    on_reals([=](auto x) { return hard_sigmoid(x, alpha, beta); }));
}

Operator hard_swish(Setup& /*setup*/) {
  return vectorized({Link::Kind::hard_swish, 1.0F / 6, 0.5F},
                    on_reals([](auto x) { return x * hard_sigmoid(x, 1.0F / 6, 0.5F); }));
}

Operator relu(Setup& /*setup*/) {
  return vectorized({Link::Kind::clamp, 0, INFINITY}, on_numbers([](auto x) { return std::max<decltype(x)>(x, 0); }));
}

void logical_not(Call& call) {
  map<bool>(call, [](bool x) { return !x; });
}

template <class Predicate>
Operator classify(Predicate predicate) {
  return [=](Call& call) {
    const Tensor input = converted(call.input(0), ElementType::float64);
    std::ranges::transform(input.values<double>(),
                           call.output(ElementType::boolean, input.shape()).values<bool>().begin(), predicate);
  };
}

Operator is_inf(Setup& setup) {
  return classify([negative = setup.flag("detect_negative", true), positive = setup.flag("detect_positive", true)](
                      double x) { return std::isinf(x) && (x < 0 ? negative : positive); });
}

void bitwise_not(Call& call) {
  const Tensor& input = call.input(0);
  if (is_floating(input.type()) || input.type() == ElementType::boolean) fail_element_type(input.type());
  std::transform(input.bytes(), input.bytes() + input.byte_size(), call.output_like(input).bytes(), std::bit_not{});
}

// clang-format off
constexpr OpEntry kUnaryOps[] = {
    {"Abs",        [](Setup&) { return on_numbers([](auto x) { return magnitude(x); }); }},
    {"Neg",        [](Setup&) { return on_numbers([](auto x) { return negated(x); }); }},
    {"Sign",       [](Setup&) { return on_numbers([](auto x) { return sign(x); }); }},
    {"Ceil",       [](Setup&) { return on_reals([](auto x) { return std::ceil(x); }); }},
    {"Floor",      [](Setup&) { return on_reals([](auto x) { return std::floor(x); }); }},
    {"Round",      [](Setup&) { return on_reals([](auto x) { return std::nearbyint(x); }); }},
    {"Reciprocal", [](Setup&) { return on_reals([](auto x) { return 1 / x; }); }},
    {"Sqrt",       [](Setup&) { return on_reals([](auto x) { return std::sqrt(x); }); }},
    {"Log",        [](Setup&) { return on_reals([](auto x) { return std::log(x); }); }},
    {"Sin",        [](Setup&) { return on_reals([](auto x) { return std::sin(x); }); }},
    {"Cos",        [](Setup&) { return on_reals([](auto x) { return std::cos(x); }); }},
    {"Tan",        [](Setup&) { return on_reals([](auto x) { return std::tan(x); }); }},
    {"Asin",       [](Setup&) { return on_reals([](auto x) { return std::asin(x); }); }},
    {"Acos",       [](Setup&) { return on_reals([](auto x) { return std::acos(x); }); }},
    {"Atan",       [](Setup&) { return on_reals([](auto x) { return std::atan(x); }); }},
    {"Sinh",       [](Setup&) { return on_reals([](auto x) { return std::sinh(x); }); }},
    {"Cosh",       [](Setup&) { return on_reals([](auto x) { return std::cosh(x); }); }},
    {"Asinh",      [](Setup&) { return on_reals([](auto x) { return std::asinh(x); }); }},
    {"Acosh",      [](Setup&) { return on_reals([](auto x) { return std::acosh(x); }); }},
    {"Atanh",      [](Setup&) { return on_reals([](auto x) { return std::atanh(x); }); }},
    {"Softplus",   [](Setup&) { return on_reals([](auto x) { return softplus(x); }); }},
    {"Mish",       [](Setup&) { return on_reals([](auto x) { return x * std::tanh(softplus(x)); }); }},
    {"Exp",        [](Setup&) { return vectorized(FloatFunction::exp, on_reals([](auto x) { return std::exp(x); })); }},
    {"Tanh",       [](Setup&) { return vectorized(FloatFunction::tanh, on_reals([](auto x) { return std::tanh(x); })); }},
    {"Erf",        [](Setup&) { return vectorized(FloatFunction::erf, on_reals([](auto x) { return std::erf(x); })); }},
    {"Sigmoid",    [](Setup&) {
       return vectorized(FloatFunction::sigmoid, on_reals([](auto x) { return 1 / (1 + std::exp(-x)); })); }},
    {"IsNaN",      [](Setup&) { return classify([](double x) { return std::isnan(x); }); }},
    {"BitwiseNot", stateless<bitwise_not>},
    
    {"Clip", stateless<clip>},
    {"Elu", elu},
    {"Gelu", gelu},
    {"HardSigmoid", hard_sigmoid_op},
    {"HardSwish", hard_swish},
    {"IsInf", is_inf},
    {"LeakyRelu", leaky_relu},
    {"Not", stateless<logical_not>},
    {"Relu", relu},
    {"Silu", silu, kPrivate},
};
// clang-format on

}  // namespace

std::span<const OpEntry> unary_ops() { return kUnaryOps; }

}  // namespace qfuse::runtime
