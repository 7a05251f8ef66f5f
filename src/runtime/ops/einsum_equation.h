// The text of an Einsum's equation, turned into a label for every axis.
#pragma once

#include <span>
#include <string>
#include <vector>

namespace qfuse::runtime {

/// A letter's label is its code. The axes under an ellipsis count up to -1, so they line up from the back.
using Labels = std::vector<int>;

struct Equation {
  std::vector<Labels> inputs;
  Labels output;
};

/// Throws InputError if it is malformed, or does not fit operands of these ranks.
Equation parse_equation(std::string equation, std::span<const std::size_t> ranks);

}  // namespace qfuse::runtime
