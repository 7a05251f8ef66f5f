#pragma once

#include <cstring>

#include "qfuse/tensor.h"

namespace qfuse {

/// Bit for bit, whatever their shapes and types.
inline bool have_same_bytes(const Tensor& left, const Tensor& right) {
  return left.byte_size() == right.byte_size() &&
         (left.byte_size() == 0 || std::memcmp(left.bytes(), right.bytes(), left.byte_size()) == 0);
}

inline bool are_identical(const Tensor& left, const Tensor& right) {
  return left.type() == right.type() && left.shape() == right.shape() &&
         (left.bytes() == right.bytes() || have_same_bytes(left, right));
}

}  // namespace qfuse
