// Symmetric int8 with a scale per row, for embedding tables and the weights of an LSTM.
#pragma once

#include "qdq/plan.h"

namespace qfuse::calibrate {

/// With `paired`, neighbours (2i, 2i + 1) in a row obey the pair rule, so the rows can be a layer's channels.
enum class RowUse { gathered, paired };

/// Rounds a finite float32 tensor to nearest, as [rows, length of its last axis], with no memory but the result.
qdq::QuantizedConstant encode_rows(const Tensor& tensor, RowUse use);

}  // namespace qfuse::calibrate
