// The activation functions of RNN, GRU and LSTM.
#pragma once

#include "runtime/operator.h"

namespace qfuse::runtime {

struct GateActivation {
  enum class Kind {
    relu,
    tanh,
    sigmoid,
    affine,
    leaky_relu,
    thresholded_relu,
    scaled_tanh,
    hard_sigmoid,
    elu,
    softsign,
    softplus,
  };

  Kind kind;
  float alpha;
  float beta;

  void apply(const kernels::Context& context, std::span<float> values) const;
};

/// The activations of all `directions`, one direction after the other. `defaults` are those of one.
std::vector<GateActivation> read_activations(Setup& setup, std::span<const std::string_view> defaults,
                                             std::size_t directions);

}  // namespace qfuse::runtime
