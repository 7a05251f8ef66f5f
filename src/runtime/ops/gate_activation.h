// The activation functions of RNN, GRU and LSTM.
#pragma once

#include "runtime/operator.h"

namespace qfuse::runtime {

struct GateActivation {
  using Function = void (*)(const kernels::Context&, std::span<float> values, float alpha, float beta);

  Function function;
  float alpha;
  float beta;

  void apply(const kernels::Context& context, std::span<float> values) const { function(context, values, alpha, beta); }
};

/// The activations of all `directions`, one direction after the other. `defaults` are those of one.
std::vector<GateActivation> read_activations(Setup& setup, std::span<const std::string_view> defaults,
                                             std::size_t directions);

}  // namespace qfuse::runtime
