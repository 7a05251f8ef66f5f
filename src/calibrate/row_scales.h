// Symmetric integers with a scale per row, for embedding tables and the weights that belong to no layer.
#pragma once

#include "qdq/plan.h"

namespace qfuse::calibrate {

/// With `paired`, neighbours (2i, 2i + 1) in a row obey the pair rule, so the rows can be a layer's channels.
enum class RowUse { gathered, paired };

/// Rounds a finite float32 tensor to nearest, as [rows, length of its last axis], with no memory but the result.
qdq::QuantizedConstant encode_rows(const Tensor& tensor, RowUse use);

/// Rounds it to symmetric int8 or int16 in its own shape, with scales along the axis on which they lose least.
qdq::QuantizedConstant encode_along_best_axis(const Tensor& tensor, ElementType type);

}  // namespace qfuse::calibrate
