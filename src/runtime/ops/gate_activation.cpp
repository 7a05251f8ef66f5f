#include "runtime/ops/gate_activation.h"

#include <cctype>
#include <cmath>

#include "kernels/elementwise.h"

namespace qfuse::runtime {
namespace {

using Kind = GateActivation::Kind;

/// A function has a default for exactly those parameters that it takes.
struct Definition {
  std::string_view name;
  Kind kind;
  std::optional<float> alpha;
  std::optional<float> beta;
};

constexpr Definition kDefinitions[] = {
    {"Relu", Kind::relu},
    {"Tanh", Kind::tanh},
    {"Sigmoid", Kind::sigmoid},
    {"Affine", Kind::affine, 1.0F, 0.0F},
    {"LeakyRelu", Kind::leaky_relu, 0.01F},
    {"ThresholdedRelu", Kind::thresholded_relu, 1.0F},
    {"ScaledTanh", Kind::scaled_tanh, 1.0F, 1.0F},
    {"HardSigmoid", Kind::hard_sigmoid, 0.2F, 0.5F},
    {"Elu", Kind::elu, 1.0F},
    {"Softsign", Kind::softsign},
    {"Softplus", Kind::softplus},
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

void GateActivation::apply(const kernels::Context& context, std::span<float> values) const {
  const auto map = [&](auto function) { std::ranges::transform(values, values.begin(), function); };
  const auto map_vectors = [&](kernels::FloatFunction function) {
    kernels::map_floats(context, function, values.data(), std::ssize(values), values.data());
  };
  switch (kind) {
    case Kind::relu: return map([](float x) { return std::max(x, 0.0F); });
    case Kind::tanh: return map_vectors(kernels::FloatFunction::tanh);
    case Kind::sigmoid: return map_vectors(kernels::FloatFunction::sigmoid);
    case Kind::affine: return map([&](float x) { return alpha * x + beta; });
    case Kind::leaky_relu: return map([&](float x) { return x < 0 ? alpha * x : x; });
    case Kind::thresholded_relu: return map([&](float x) { return x < alpha ? 0 : x; });
    case Kind::scaled_tanh: return map([&](float x) { return alpha * std::tanh(beta * x); });
    case Kind::hard_sigmoid: return map([&](float x) { return std::clamp(alpha * x + beta, 0.0F, 1.0F); });
    case Kind::elu: return map([&](float x) { return x < 0 ? alpha * std::expm1(x) : x; });
    case Kind::softsign: return map([](float x) { return x / (1 + std::abs(x)); });
    case Kind::softplus: return map([](float x) { return std::max(x, 0.0F) + std::log1p(std::exp(-std::abs(x))); });
  }
}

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
    activations[i] = {definition.kind, alphas.take(definition.alpha), betas.take(definition.beta)};
  }
  return activations;
}

}  // namespace qfuse::runtime
