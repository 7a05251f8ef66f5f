#pragma once

#include "graph/ir.h"
#include "qfuse/inspect.h"

namespace qfuse::qdq {

/// A product that takes integers as they are, and is stored without Q and DQ nodes.
struct IntegerProduct {
  std::string_view op;
  std::string_view form;
  std::size_t weight = 1;
  std::optional<std::size_t> input_zero_point;  // empty where the input is float
};

/// Null for another op.
const IntegerProduct* find_integer_product(const ir::Node& node);

/// Which of the ways to store a quantized model the graph uses, before any rewrite.
std::vector<std::string> forms_in(const ir::Graph& graph);

/// The products and activation quantizers of a model in QDQ form.
void describe(const ir::Model& model, ModelDescription& description);

}  // namespace qfuse::qdq
