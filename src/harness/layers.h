// Divides a candidate into the layers that a report lists.
#pragma once

#include "harness/matching.h"

namespace qfuse::harness {

/// At least one of `computed` and `quantizer` is there.
struct Layer {
  /// The candidate's value that holds the error of rounded weights.
  const ir::Value* computed = nullptr;
  const Quantizer* quantizer = nullptr;
  /// The clamps between those two.
  std::vector<const ir::Node*> clamps;
  /// The reference's node that the layer is named after. Null for a graph input.
  const ir::Node* node = nullptr;
  /// The reference's readers that, in the candidate, get the tensor before it is rounded.
  Spared spared;
  bool repeats = false;

  const ir::Value& result() const { return quantizer ? quantizer->output() : *computed; }
};

/// In the order of execution.
std::vector<Layer> find_layers(const Simulation& candidate, const Links& links);

/// Data movement and clamps, which keep a tensor's quantization.
bool passes_values_on(const ir::Node* node);

}  // namespace qfuse::harness
