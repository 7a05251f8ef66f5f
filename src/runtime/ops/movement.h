// The data movement that other op families build on.
#pragma once

#include "runtime/operator.h"

namespace qfuse::runtime {

Tensor transpose(Call& call, const Tensor& input, const Shape& permutation);

/// `input` itself if it has that shape already.
Tensor expand(Call& call, const Tensor& input, const Shape& shape);

Tensor concatenate(Call& call, std::span<const Tensor> parts, std::int64_t axis);

/// `length` entries of `axis`, from `start` on.
Tensor stretch_of(Call& call, const Tensor& input, std::size_t axis, std::int64_t start, std::int64_t length);

/// One entry, without that axis.
Tensor entry_of(Call& call, const Tensor& input, std::size_t axis, std::int64_t index);

/// Joins tensors of one shape on a new axis.
Tensor stack(Call& call, std::vector<Tensor> items, std::int64_t axis);

/// Takes the entries `indices` along `axis`. An index of -1 gives `fill`, one element of the input's type.
Tensor take_along(Call& call, const Tensor& input, std::size_t axis, const Shape& indices,
                  const Tensor* fill = nullptr);

/// The elements at the row-major positions `offsets`, arranged in `shape`.
Tensor take_elements(Call& call, const Tensor& input, const Shape& offsets, Shape shape);

/// Counts a negative index from the back. Throws InputError if it is out of range.
std::int64_t resolve_index(std::int64_t index, std::int64_t length);

/// The axes in input `index`, or the first `count` if it is absent.
Shape axes_or_leading(const Call& call, std::size_t index, std::size_t count);

}  // namespace qfuse::runtime
