#pragma once

#include "ir/ir.h"
#include "qfuse/inspect.h"

namespace qfuse::qdq {

/// Which of the ways to store a quantized model the graph uses, before any rewrite.
std::vector<std::string> forms_in(const ir::Graph& graph);

/// The layers and activation quantizers of a model in QDQ form.
void describe(const ir::Model& model, ModelDescription& description);

}  // namespace qfuse::qdq
