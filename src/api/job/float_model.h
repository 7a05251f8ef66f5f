#pragma once

#include "api/job/recipe.h"

namespace qfuse::job {

struct TableName {
  std::string value;
  std::string head;  // the product whose weight is the same matrix; empty if there is none
};

/// The model that is to be quantized: tidied, in float32, and with unique node names.
struct FloatModel {
  FloatModel(const ir::Model& source, const Settings& settings);

  bool is_tied_head(const qdq::Product& product) const {
    return std::ranges::count(tables, product.name(), &TableName::head) > 0;
  }

  ir::Model model;
  std::optional<ElementType> half_type;  // in which the source stored its constants
  bool has_attention = false;
  std::vector<TableName> tables;
  std::map<std::string, Shape> input_shapes;      // that the options ask for
  std::map<std::string, std::string> source_ops;  // by the name of a node, before tidying merged any
};

/// Rescales the channels as the recipe says, and keeps the new nodes in float.
void apply_equalization(FloatModel& source, Recipe& recipe, std::set<std::string>* changed_values = nullptr);

/// The opset that the result will have.
std::int64_t target_opset(const ir::Model& model, const Settings& settings);

}  // namespace qfuse::job
