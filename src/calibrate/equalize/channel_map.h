// Which channels of which tensors must be scaled alike, if the model's results are to stay the same.
//
// A layer or a norm can divide its output channels by any factors, and the next layer can multiply them back.
// In between they pass through ops that commute with a positive factor. Anywhere else, a new Mul has to do it.
#pragma once

#include "calibrate/equalize/rescale.h"

#include "qdq/placement.h"

namespace qfuse::calibrate {

struct MappedValue {
  const ir::Value* value;
  std::size_t trailing_axes;
  /// For each channel, the index of its factor.
  std::vector<std::size_t> factors;
  /// Whether its producer gives the scaled form. If not, a new Mul does.
  bool native = true;
  /// The nodes that take the scaled form. If the value is native, a new Mul restores it for all others.
  std::unordered_set<const ir::Node*> absorbers;
  bool needs_new_node = false;
  /// The new node would stand between two that run on integers.
  bool splits_integers = false;
  /// Its channels may be shifted too, since biases on both sides can take that up.
  bool shiftable = false;
  /// The upper bound of the Clip that gives it, which is not scaled along.
  std::optional<float> ceiling;
};

struct ChannelMap {
  std::vector<MappedValue> values;  // in the order of the graph
  std::unordered_map<const ir::Value*, std::size_t> index_of;
  std::vector<bool> frozen;  // by factor: it must be 1

  const MappedValue* find(const ir::Value* value) const {
    const auto found = index_of.find(value);
    return found == index_of.end() ? nullptr : &values[found->second];
  }
};

ScaledValue describe(const MappedValue& mapped, std::vector<float> scales, std::vector<float> shifts = {});

/// The `kept` values, like graph outputs, are not scaled. Nor are the layers that share a weight, which would then be
/// stored twice, unless the caller gives them `equal_factors`.
ChannelMap map_channels(const ir::Graph& graph, const qdq::Placement& placement, const std::set<std::string>& kept,
                        bool equal_factors = false);

}  // namespace qfuse::calibrate
