// Taking tensors apart along axis 0, and putting them together.
#pragma once

#include "qfuse/tensor.h"

namespace qfuse {

/// Keeps the axis, with a length of 1.
Tensor copy_row(const Tensor& tensor, std::int64_t index);

/// The rows have one type and shape, whose axis 0 has a length of 1.
Tensor join_rows(const std::vector<Tensor>& rows);

}  // namespace qfuse
