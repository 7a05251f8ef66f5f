#pragma once

#include "qfuse/tensor.h"

namespace qfuse::io {

/// A file may store true as any byte but 0, and a C++ bool must be 0 or 1. Tensors of other types pass as they are.
inline Tensor with_true_as_one(Tensor tensor) {
  if (tensor.type() != ElementType::boolean) return tensor;
  const std::span<const std::byte> bytes(tensor.bytes(), tensor.size());
  if (std::ranges::all_of(bytes, [](std::byte each) { return each <= std::byte{1}; })) return tensor;
  Tensor result(tensor.type(), tensor.shape());
  std::ranges::transform(bytes, result.values<bool>().begin(), [](std::byte each) { return each != std::byte{0}; });
  return result;
}

}  // namespace qfuse::io
