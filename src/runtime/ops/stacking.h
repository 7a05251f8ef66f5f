// Taking a tensor apart along an axis, and putting it together again.
#pragma once

#include "runtime/operator.h"

namespace qfuse::runtime {

/// `length` entries of `axis`, from `start` on.
Tensor stretch_of(Call& call, const Tensor& input, std::size_t axis, std::int64_t start, std::int64_t length);

/// One entry, without that axis.
Tensor entry_of(Call& call, const Tensor& input, std::size_t axis, std::int64_t index);

/// Joins tensors of one shape on a new axis.
Tensor stack(Call& call, std::vector<Tensor> items, std::int64_t axis);

}  // namespace qfuse::runtime
