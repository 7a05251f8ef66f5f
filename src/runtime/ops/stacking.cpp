#include "runtime/ops/stacking.h"

#include "core/shape.h"
#include "core/strided.h"
#include "runtime/ops/movement.h"

namespace qfuse::runtime {

Tensor stretch_of(Call& call, const Tensor& input, std::size_t axis, std::int64_t start, std::int64_t length) {
  Shape shape = input.shape();
  const Shape strides = strides_of(shape);
  shape[axis] = length;
  Tensor result = call.temporary(input.type(), shape);
  copy_strided(input, start * strides[axis], strides, result);
  return result;
}

Tensor entry_of(Call& call, const Tensor& input, std::size_t axis, std::int64_t index) {
  Shape shape = input.shape();
  shape.erase(shape.begin() + static_cast<std::ptrdiff_t>(axis));
  return stretch_of(call, input, axis, index, 1).reshaped(shape);
}

Tensor stack(Call& call, std::vector<Tensor> items, std::int64_t axis) {
  for (Tensor& item : items) {
    Shape shape = item.shape();
    shape.insert(shape.begin() + static_cast<std::ptrdiff_t>(resolve_axis(axis, shape.size() + 1)), 1);
    item = item.reshaped(shape);
  }
  return concatenate(call, items, axis);
}

}  // namespace qfuse::runtime
