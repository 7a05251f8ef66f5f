#pragma once

#include "qdq/layer.h"

namespace qfuse::calibrate {

/// A layer that feeds a residual Add is fitted to that node's result, and so also mends the other operand.
class ResidualAdds {
 public:
  explicit ResidualAdds(const ir::Graph& graph) {
    for (const ir::Node& node : graph.nodes()) positions_.emplace(&node, positions_.size());
  }

  /// Where the Add after a layer reads its other operand, if that is there before the layer runs. Shapes may differ.
  std::optional<ir::Use> addend_of(const qdq::Layer& layer) const {
    const ir::Node* add = layer.output().sole_consumer();
    if (!add || !add->is("Add")) return std::nullopt;
    const std::size_t index = add->input(0) == &layer.output() ? 1 : 0;
    const ir::Value& addend = *add->input(index);
    if (addend.constant() || (addend.producer() && positions_.at(addend.producer()) > positions_.at(layer.node)))
      return std::nullopt;
    return ir::Use{add, index};
  }

 private:
  std::unordered_map<const ir::Node*, std::size_t> positions_;
};

}  // namespace qfuse::calibrate
