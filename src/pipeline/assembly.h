// Builds the QDQ model that a recipe describes.
#pragma once

#include "kernels/context.h"
#include "pipeline/float_model.h"
#include "qdq/embeddings.h"

namespace qfuse::pipeline {

/// What undoes the equalization and the rotation of a layer's input channels.
qdq::Restoration restoration_of(const Recipe& recipe, const std::string& layer);

class Assembly {
 public:
  /// Puts the activations' quantizers and the tables into a copy of `source`, which is equalized already.
  /// Layers still have their float weights.
  Assembly(const FloatModel& source, const Settings& settings, const Recipe& recipe);

  /// Takes the weights from `weights`, and adds to it those that it had to round itself.
  void insert_weights(qdq::WeightPlan& weights);

  ir::Model model;
  std::vector<FloatNode> float_nodes;
  std::size_t quantized_layers = 0;
  std::size_t quantized_tables = 0;

 private:
  void insert_table(const TableName& name);
  void insert_other_weights(bool may_halve);

  const Settings& settings_;
  const Recipe& recipe_;
  kernels::Context context_;
  std::vector<qdq::Layer> layers_;
  qdq::WeightPlan heads_;
};

}  // namespace qfuse::pipeline
