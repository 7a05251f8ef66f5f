#include "runtime/ops/gate_activation.h"

#include <cctype>
#include <cmath>

#include "kernels/elementwise.h"

namespace qfuse::runtime {
namespace {

template <auto Function>
void by_element(const kernels::Context& /*context*/, std::span<float> values, float alpha, float beta) {
  for (float& value : values) value = Function(value, alpha, beta);
}

template <kernels::FloatFunction Function>
void by_vector(const kernels::Context& context, std::span<float> values, float /*alpha*/, float /*beta*/) {
  kernels::map_floats(context, Function, values.data(), std::ssize(values), values.data());
}

/// A function has a default for exactly those parameters that it takes.
struct Definition {
  std::string_view name;
  GateActivation::Function function;
  std::optional<float> alpha;
  std::optional<float> beta;
};

constexpr Definition kDefinitions[] = {
    {"Relu", by_element<[](float x, float, float) { return std::max(x, 0.0F); }>},
    {"Tanh", by_vector<kernels::FloatFunction::tanh>},
    {"Sigmoid", by_vector<kernels::FloatFunction::sigmoid>},
    {"Affine", by_element<[](float x, float alpha, float beta) { return alpha * x + beta; }>, 1.0F, 0.0F},
    {"LeakyRelu", by_element<[](float x, float alpha, float) { return x < 0 ? alpha * x : x; }>, 0.01F},
    {"ThresholdedRelu", by_element<[](float x, float alpha, float) { return x < alpha ? 0 : x; }>, 1.0F},
    {"ScaledTanh", by_element<[](float x, float alpha, float beta) { return alpha * std::tanh(beta * x); }>, 1.0F,
     1.0F},
    {"HardSigmoid",
     by_element<[](float x, float alpha, float beta) { return std::clamp(alpha * x + beta, 0.0F, 1.0F); }>, 0.2F, 0.5F},
    {"Elu", by_element<[](float x, float alpha, float) { return x < 0 ? alpha * std::expm1(x) : x; }>, 1.0F},
    {"Softsign", by_element<[](float x, float, float) { return x / (1 + std::abs(x)); }>},
    {"Softplus",
     by_element<[](float x, float, float) { return std::max(x, 0.0F) + std::log1p(std::exp(-std::abs(x))); }>},
};

/// Ignores case, because exporters differ in it.
const Definition& definition_of(std::string_view name) {
  const auto lower = [](unsigned char letter) { return std::tolower(letter); };
  for (const Definition& definition : kDefinitions) {
    if (std::ranges::equal(definition.name, name, {}, lower, lower)) return definition;
  }
  fail_unsupported("the activation \"{}\" is not supported", name);
}

/// activation_alpha or activation_beta: only a function that takes the parameter uses up a value.
class ParameterQueue {
 public:
  ParameterQueue(Setup& setup, std::string_view name)
      : values_(setup.optional<std::vector<float>>(name).value_or(std::vector<float>{})) {}

  float take(std::optional<float> fallback) {
    return fallback && next_ < values_.size() ? values_[next_++] : fallback.value_or(0.0F);
  }

 private:
  std::vector<float> values_;
  std::size_t next_ = 0;
};

}  // namespace

std::vector<GateActivation> read_activations(Setup& setup, std::span<const std::string_view> defaults,
                                             std::size_t directions) {
  const auto names = setup.optional<std::vector<std::string>>("activations");
  const std::size_t count = defaults.size() * directions;
  // RNN's own default lists two directions, however many the node has.
  if (names && names->size() != count && names->size() != 2 * defaults.size())
    fail_input("expected {} activations, found {}", count, names->size());
  ParameterQueue alphas(setup, "activation_alpha"), betas(setup, "activation_beta");
  std::vector<GateActivation> activations(count);
  for (std::size_t i = 0; i < count; ++i) {
    const Definition& definition = definition_of(names ? (*names)[i] : defaults[i % defaults.size()]);
    activations[i] = {definition.function, alphas.take(definition.alpha), betas.take(definition.beta)};
  }
  return activations;
}

}  // namespace qfuse::runtime
