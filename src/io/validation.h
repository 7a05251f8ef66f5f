// What a model must satisfy before any pass sees it. All throw InputError, and name the place.
#pragma once

#include "io/proto.h"

namespace qfuse::io {

/// Local functions must not call themselves, or expand past the limits. Call it before they are inlined.
void check_functions(const onnx::ModelProto& model);

/// Opsets, the nesting of subgraphs, and the shapes that the inputs declare.
void check_structure(const onnx::ModelProto& model);

/// What ONNX's schemas leave open: the operands of ONNX Runtime's ops, and the values of weights and scales.
void check_operands(const ir::Graph& graph);

}  // namespace qfuse::io
