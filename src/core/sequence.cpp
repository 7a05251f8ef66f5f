#include "core/sequence.h"

#include "core/error.h"
#include "core/limits.h"

namespace qfuse {
namespace {

/// The first `count` items of a list.
struct Prefix {
  std::shared_ptr<std::vector<Tensor>> list;
  std::size_t count;
  bool may_grow;
};

Tensor sequence_of(std::shared_ptr<std::vector<Tensor>> list, bool may_grow) {
  const auto owner = std::make_shared<Prefix>(Prefix{.count = list->size(), .may_grow = may_grow});
  owner->list = std::move(list);
  return {kSequenceType, {0}, std::shared_ptr<std::byte>(owner, reinterpret_cast<std::byte*>(owner.get()))};
}

const Prefix& prefix_of(const Tensor& sequence) {
  if (!is_sequence(sequence)) fail_input("expected a sequence, found {}", sequence.type());
  return *reinterpret_cast<const Prefix*>(sequence.bytes());
}

}  // namespace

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
  return sequence_of(std::make_shared<std::vector<Tensor>>(std::move(items)), /*may_grow=*/false);
}

std::span<const Tensor> items_of(const Tensor& sequence) {
  const Prefix& prefix = prefix_of(sequence);
  return {prefix.list->data(), prefix.count};
}

Tensor appended(const Tensor& sequence, const Tensor& item) {
  const std::span<const Tensor> items = items_of(sequence);
  expect_sequence_length(std::ssize(items) + 1);
  expect_tensor(item);
  const Prefix& prefix = prefix_of(sequence);
  auto list = prefix.may_grow && prefix.count == prefix.list->size()
                  ? prefix.list
                  : std::make_shared<std::vector<Tensor>>(items.begin(), items.end());
  list->push_back(item);
  return sequence_of(std::move(list), /*may_grow=*/true);
}

Tensor deep_copy(const Tensor& value) {
  if (!is_sequence(value)) return is_nothing(value) ? value : value.clone();
  std::vector<Tensor> items;
  for (const Tensor& item : items_of(value)) items.push_back(item.clone());
  return make_sequence(std::move(items));
}

}  // namespace qfuse
