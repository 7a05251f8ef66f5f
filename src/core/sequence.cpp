#include "core/sequence.h"

#include "core/error.h"
#include "core/limits.h"

namespace qfuse {

void expect_tensor(const Tensor& value) {
  if (is_sequence(value) || is_nothing(value))
    fail_input("expected a tensor, found {}", is_sequence(value) ? "a sequence" : "an empty optional");
}

void expect_sequence_length(std::int64_t count) {
  if (count > input_limits.sequence_items)
    fail_input("a sequence of {} items is too long: the limit is {}", count, input_limits.sequence_items);
}

Tensor make_sequence(std::vector<Tensor> items) {
  expect_sequence_length(std::ssize(items));
  for (const Tensor& item : items) expect_tensor(item);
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
