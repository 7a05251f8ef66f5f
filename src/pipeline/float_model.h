#pragma once

#include "pipeline/recipe.h"

namespace qfuse::pipeline {

struct TableName {
  std::string value;
  std::vector<std::string> heads;  // the layers whose weight is the same matrix
};

/// The model that is to be quantized: tidied, in float32, and with unique node names.
struct FloatModel {
  FloatModel(const Model& source, const Settings& settings);

  bool is_tied_head(const qdq::Layer& layer) const {
    return std::ranges::any_of(
        tables, [&](const TableName& table) { return std::ranges::count(table.heads, layer.name()) > 0; });
  }

  Model original;  // as the user gave it
  ir::Model model;
  std::optional<ElementType> half_type;  // in which the source stored its constants
  bool has_attention = false;
  std::set<std::string> equalizers;  // the nodes that equalization has added
  std::vector<TableName> tables;
  std::map<std::string, Shape> input_shapes;      // that the options ask for
  std::map<std::string, std::string> source_ops;  // by the name of a node, before tidying merged any
};

/// Names the model in its errors.
FloatModel prepared(const Model& model, const Settings& settings);

/// Rescales the channels as the recipe says, and keeps the new nodes in float.
calibrate::Rescaled apply_equalization(FloatModel& source, Recipe& recipe);

/// The same for its rotations, which come second.
calibrate::Rescaled apply_rotations(FloatModel& source, Recipe& recipe);

/// The opset that the result will have.
std::int64_t target_opset(const ir::Model& model, const Settings& settings);

}  // namespace qfuse::pipeline
