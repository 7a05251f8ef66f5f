// Departures from the default placement, made by the user, the mode or the guard.
#pragma once

#include <map>

#include "formats/weight_format.h"
#include "qfuse/rules.h"

namespace qfuse::qdq {

struct NodeChoice {
  Treatment treatment = Treatment::integer;
  std::optional<ElementType> weights;      // in place of the job's type
  std::string reason;                      // for the report, if it is left in float
  bool pinned = false;                     // the guard must leave it
  std::optional<ElementType> activations;  // in place of the job's type
  bool halved = false;                     // excluded, but its weights are stored in 16 bits
  int used_bits = 0;                       // see WeightFormat
  /// If there are any, a matrix layer or a table's Gather becomes ONNX Runtime's op for packed weights.
  std::vector<formats::BlockPart> parts;
};

/// By Node::display_name(), which ir::name_nodes() has made unique.
using Choices = std::map<std::string, NodeChoice>;

inline NodeChoice choice_for(const Choices& choices, const std::string& name) {
  const auto found = choices.find(name);
  return found == choices.end() ? NodeChoice{} : found->second;
}

inline bool is_dynamic(Treatment treatment) {
  return treatment == Treatment::dynamic || treatment == Treatment::per_token;
}

}  // namespace qfuse::qdq
