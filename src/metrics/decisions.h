// Choices that a model makes from computed floats, and that settle the length or the rows of an output: the boxes that
// a detector keeps, or how long a synthesizer holds each sound. A tiny error can tip one, and then no element of the
// output lines up with the float model's. So a job measures and fits with the float model's choices.
#pragma once

#include <span>

#include "ir/ir.h"

namespace qfuse::metrics {

struct Decision {
  std::string value;
  std::string output;               // the first that depends on it
  std::vector<std::string> causes;  // the floats that it is made from
};

/// Empty unless a decision can change a float output's length or rows.
std::vector<Decision> decisions_of(const ir::Graph& graph);

/// Adds an input for each decision, which its readers take instead. The model's own choice becomes an output.
void impose(std::span<const Decision> decisions, ir::Model& model);

}  // namespace qfuse::metrics
