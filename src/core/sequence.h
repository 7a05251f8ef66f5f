// ONNX's sequences and optionals, carried as tensors so that the executor has one kind of value.
//
// A sequence is a tensor without elements, of a type of its own, whose storage owns the list. An optional is its
// content, or a default-constructed tensor if it has none.
#pragma once

#include <vector>

#include "qfuse/tensor.h"

namespace qfuse {

inline constexpr auto kSequenceType = static_cast<ElementType>(-1);

/// Throws InputError for a sequence or an empty optional.
void expect_tensor(const Tensor& value);

/// Throws InputError if it is above the limit.
void expect_sequence_length(std::int64_t count);

/// Throws InputError unless the items are tensors.
Tensor make_sequence(std::vector<Tensor> items);

/// Throws InputError if it is no sequence.
std::span<const Tensor> items_of(const Tensor& sequence);

/// The sequence with one more item. Appending to the result takes constant time, since the two then share their list;
/// that ends the life of what items_of() gave for either, and is for one thread at a time.
Tensor appended(const Tensor& sequence, const Tensor& item);

inline bool is_sequence(const Tensor& value) { return value.type() == kSequenceType; }
inline bool is_nothing(const Tensor& value) { return value.type() == ElementType::undefined; }

/// Tensor::clone(), for any value.
Tensor deep_copy(const Tensor& value);

}  // namespace qfuse
