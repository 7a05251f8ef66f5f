// How each op is quantized, one row per op. Placement and fusion read nothing else; an op without a row stays float.
#pragma once

#include <span>

#include "core/quant_params.h"
#include "ir/ir.h"

namespace qfuse::qdq {

enum class Role {
  layer,       // input 0 times the weight in input 1, plus the bias in input 2; the output is calibrated
  arithmetic,  // computes new values; the output is calibrated, or has a fixed range
  movement,    // selects values, so it keeps its input's parameters and runs on the integers as it is
  bridge,      // float in most runtimes, so nothing is rounded for its sake; between two 8-bit tensors it joins them
  clamp,       // keeps its input's parameters, and is dropped where the quantizer saturates at its bounds anyway
};

inline constexpr std::size_t kAllInputs = -1;

struct OpSpec {
  std::string_view op;
  Role role;
  std::size_t quantized_inputs = 1;  // the leading inputs that are 8-bit; a bias is not among them
  std::string_view fused;            // an op of ir::op_traits(); empty if there is none
  std::string_view fused_to_float;   // for a layer whose result need not be rounded
  std::optional<Range> fixed_range;
  /// Why this particular node cannot run on integers, or null.
  const char* (*obstacle)(const ir::Node&) = nullptr;

  /// Where an op has several rows: whether this one is the node's.
  bool (*applies)(const ir::Node&) = nullptr;

  bool keeps_params() const { return role == Role::movement || role == Role::clamp; }
  std::span<const ir::Value* const> inputs_of(const ir::Node& node) const {
    return std::span(node.inputs()).first(std::min(quantized_inputs, node.inputs().size()));
  }
  /// A MaxPool's indices are no data.
  std::span<const ir::Value* const> outputs_of(const ir::Node& node) const {
    return std::span(node.outputs()).first(op == "Split" ? node.outputs().size() : 1);
  }
  const char* obstacle_for(const ir::Node& node) const { return obstacle ? obstacle(node) : nullptr; }
};

std::span<const OpSpec> op_table();

/// Null for an op without a row.
const OpSpec* find_spec(const ir::Node& node);

inline bool has_role(const ir::Node& node, Role role) {
  const OpSpec* row = find_spec(node);
  return row && row->role == role;
}

}  // namespace qfuse::qdq
