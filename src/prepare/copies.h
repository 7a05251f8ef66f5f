// Whole-model passes that need both ONNX's definitions and the executor.
#pragma once

#include "ir/ir.h"

namespace qfuse::prepare {

/// Tidies, with type inference in between: folded constants reveal more ranks, which let more rules apply.
void tidy_with_types(ir::Model& model);

/// Applies ir::open_fused_op(), at the opset that this needs.
void open_fused_ops(ir::Model& model);

/// A copy that the executor takes: composite ops that it lacks are written out. It has all of the model's values.
ir::Model executable(const ir::Model& model);

/// An executable() copy in which each random op draws the same numbers on every run, as does its namesake in another
/// model. Otherwise a measurement would take the model's own noise for error.
ir::Model repeatable(const ir::Model& model);

/// Writes out the attention ops of an executable() copy too, since only small ops have gradients.
ir::Model differentiable(ir::Model model);

/// Takes data::cache_outputs() off the graph's outputs.
ir::Model without_caches(ir::Model model);

/// A copy that ends where ops of ai.onnx.ml take over, as a scikit-learn classifier after an encoder does: what they
/// read are its outputs. If a layer comes after them, nothing is cut off.
ir::Model without_ml_head(const ir::Model& model);

}  // namespace qfuse::prepare
