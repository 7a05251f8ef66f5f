// Conversions between element types, and between tensors and plain numbers.
#pragma once

#include <vector>

#include "qfuse/tensor.h"

namespace qfuse {

/// ONNX's Cast, between any types but strings and complex numbers. The tensors have the same size.
/// Where ONNX leaves the result open, a float beyond an integer type's range saturates and NaN gives 0.
void convert_into(const Tensor& source, Tensor& target);

/// `source` itself if it has that type already.
Tensor converted(const Tensor& source, ElementType type);

template <class T>
std::vector<T> to_vector(const Tensor& tensor) {
  const Tensor result = converted(tensor, element_type_of<T>());
  return {result.values<T>().begin(), result.values<T>().end()};
}

/// Throws InputError unless the tensor has one element.
void expect_scalar(const Tensor& tensor);

template <class T>
T to_scalar(const Tensor& tensor) {
  expect_scalar(tensor);
  return converted(tensor, element_type_of<T>()).template values<T>()[0];
}

template <class T>
Tensor scalar_tensor(T value) {
  return Tensor::of<T>({}, {value});
}

template <class T>
Tensor vector_tensor(const std::vector<T>& values) {
  return Tensor::of<T>({static_cast<std::int64_t>(values.size())}, values);
}

/// For a float32 tensor.
bool all_finite(const Tensor& tensor);

}  // namespace qfuse
