// What the kernels are measured against.
#pragma once

#include <functional>

#include "layers.h"

namespace qfuse::kernels {

struct Workload {
  std::function<void()> run;  // empty if this build or instruction set has none
  std::int64_t multiply_adds = 0;
};

/// The dense integer tile's instructions on registers alone: the most that a direct product can reach.
Workload register_loop(std::string_view isa);

/// The layer in oneDNN, from uint8 to uint8 with a bias and a scale per channel, on prepacked weights. oneDNN takes one
/// instruction set for the whole process, so only the first call's counts.
Workload onednn_layer(std::string_view isa, const Layer& layer);

}  // namespace qfuse::kernels
