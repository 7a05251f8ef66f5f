#include "qfuse/tensor.h"

#include <cstring>

#include "core/element_type.h"
#include "core/memory.h"
#include "core/sequence.h"
#include "core/shape.h"

namespace qfuse {

Tensor::Tensor(ElementType type, Shape shape) : Tensor(type, std::move(shape), nullptr) {
  if (type == kSequenceType) fail_element_type(type);
  storage_ = allocate_bytes(byte_size());
}

Tensor::Tensor(ElementType type, Shape shape, std::shared_ptr<std::byte> storage)
    : type_(type), shape_(std::move(shape)), size_(element_count(shape_)), storage_(std::move(storage)) {
  if (bits_of(type) == 0 && type != kSequenceType) fail_unsupported("tensors of type {} are not supported", type);
}

std::size_t Tensor::byte_size() const { return byte_size_of(type_, size_); }

Tensor Tensor::reshaped(Shape shape) const {
  Tensor view(type_, std::move(shape), storage_);
  view.expect_size(size_);
  return view;
}

Tensor Tensor::clone() const {
  if (type_ == kSequenceType) fail_element_type(type_);
  Tensor copy(type_, shape_, allocate_unset(byte_size()));
  std::memcpy(copy.bytes(), bytes(), byte_size());
  return copy;
}

void Tensor::expect_type(ElementType type) const {
  if (type != type_) fail_input("expected a tensor of {}, found one of {}", type, type_);
}

void Tensor::expect_size(std::size_t size) const {
  if (size != size_) fail_input("the shape {} holds {} elements, not {}", shape_text(shape_), size_, size);
}

}  // namespace qfuse
