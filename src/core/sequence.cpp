#include "core/sequence.h"

#include "core/error.h"

namespace qfuse {

Tensor make_sequence(std::vector<Tensor> items) {
  const auto owner = std::make_shared<std::vector<Tensor>>(std::move(items));
  return {kSequenceType, {0}, std::shared_ptr<std::byte>(owner, reinterpret_cast<std::byte*>(owner.get()))};
}

const std::vector<Tensor>& items_of(const Tensor& sequence) {
  if (!is_sequence(sequence)) fail_input("expected a sequence, found {}", sequence.type());
  return *reinterpret_cast<const std::vector<Tensor>*>(sequence.bytes());
}

Tensor deep_copy(const Tensor& value) {
  if (!is_sequence(value)) return is_nothing(value) ? value : value.clone();
  std::vector<Tensor> items = items_of(value);
  for (Tensor& item : items) item = deep_copy(item);
  return make_sequence(std::move(items));
}

}  // namespace qfuse
