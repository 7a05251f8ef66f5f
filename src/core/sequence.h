// ONNX's sequences and optionals, carried as tensors so that the executor has one kind of value.
//
// A sequence is a tensor without elements, of a type of its own, whose storage owns the list. An optional is its
// content, or a default-constructed tensor if it has none.
#pragma once

#include <vector>

#include "qfuse/tensor.h"

namespace qfuse {

inline constexpr auto kSequenceType = static_cast<ElementType>(-1);

Tensor make_sequence(std::vector<Tensor> items);

/// Throws InputError if it is no sequence.
const std::vector<Tensor>& items_of(const Tensor& sequence);

inline bool is_sequence(const Tensor& value) { return value.type() == kSequenceType; }
inline bool is_nothing(const Tensor& value) { return value.type() == ElementType::undefined; }

/// Tensor::clone(), for any value.
Tensor deep_copy(const Tensor& value);

}  // namespace qfuse
