// Weights that are stored as integers behind a Cast and a Mul. A runtime folds those as it loads the model, and then
// runs its best float kernels, whereas it runs a DQ every time. In memory such a weight is a DQ with a mark, so that
// no other pass needs to know the form.
#pragma once

#include "ir/rewrite.h"

namespace qfuse::qdq {

/// The attribute that marks the DQ. Its integers are constant, and symmetric int8 or int16.
inline constexpr char kFolds[] = "qfuse_folds";

inline bool folds(const ir::Node* dequantize) { return dequantize && dequantize->spec().attributes.contains(kFolds); }

/// A marked DQ -> Cast and Mul. Exact. No file may be written without it.
ir::Outcome fold_weight(const ir::Node& dequantize);

/// Cast and Mul -> a marked DQ, before constant folding makes floats of them. Exact.
ir::Outcome unfold_weight(const ir::Node& cast);

/// Whether the value comes from a Cast and a Mul that unfold_weight() takes.
bool is_folded_weight(const ir::Value* value);

}  // namespace qfuse::qdq
