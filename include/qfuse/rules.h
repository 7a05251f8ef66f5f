// Control over single nodes and tensors.
#pragma once

#include <optional>
#include <string>

#include "qfuse/tensor.h"

namespace qfuse {

/// How a node runs, from the fastest to the most accurate. For a node without a weight, all but the first mean float.
enum class Treatment {
  integer,    // calibrated integer activations
  dynamic,    // a MatMul's or Gemm's input is quantized at run time, with one scale
  per_token,  // the same, with a scale for each row
  relaxed,    // float activations and quantized weights
  excluded,   // float throughout
};

/// As files and reports spell it, such as "per-token".
std::string_view name_of(Treatment treatment);

/// Picks nodes of the float model.
struct NodeSelector {
  enum class By {
    name,     // a node without a name goes by its first output's
    pattern,  // of the whole name, in which * stands for any text and ? for any one byte
    op,
  };

  By by = By::name;
  std::string text;
  /// Otherwise it is an error to pick no node.
  bool may_pick_none = false;
};

/// What a rule sets, the guard leaves alone.
struct NodeRule {
  NodeSelector nodes;
  std::optional<Treatment> treatment;
  std::optional<ElementType> weights;
  /// What the nodes read and write, on a target that mixes 8-bit and 16-bit activations.
  std::optional<ElementType> activations;
};

/// The range of an activation's quantizer, in place of a calibrated one.
struct TensorRule {
  std::string name;
  float min = 0;
  float max = 0;
  /// A tensor that is not quantized then gets a warning, and is no error.
  bool may_pick_none = false;
};

}  // namespace qfuse
