#include "runtime/operator.h"

#include "core/element_type.h"
#include "qdq/folded_weights.h"

namespace qfuse::runtime {

const Tensor& Call::input(std::size_t index) const {
  if (!optional_input(index)) fail_input("input {} is missing", index);
  return *inputs_[index];
}

std::span<const float> Call::floats(std::size_t index) const {
  const Tensor& tensor = input(index);
  if (tensor.type() != ElementType::float32) fail_element_type(tensor.type());
  return tensor.values<float>();
}

std::vector<Tensor> Call::inputs_between(std::size_t begin, std::size_t end) const {
  std::vector<Tensor> values(end - begin);
  for (std::size_t i = begin; i < end; ++i) values[i - begin] = input(i);
  return values;
}

Tensor& Call::result(ElementType type, Shape shape, std::size_t index) {
  const Destination destination = index < destinations_.size() ? destinations_[index] : Destination{};
  if (!resources_.place || !destination.output) return output(type, std::move(shape), index);
  Tensor placed = (*resources_.place)(*destination.output, type, shape);
  const std::byte *const begin = placed.bytes(), *const end = begin + placed.byte_size();
  // A host may give one buffer for an input and an output.
  const auto is_in_the_way = [&](const Tensor& input) {
    if (!std::less()(input.bytes(), end) || input.size() == 0 || !std::less()(begin, input.bytes() + input.byte_size()))
      return false;
    return input.bytes() != begin || input.shape() != shape || !destination.may_overwrite ||
           destination.may_overwrite->bytes() != begin;
  };
  if (std::ranges::any_of(resources_.graph_inputs, is_in_the_way)) return output(type, std::move(shape), index);
  return set_output(std::move(placed), index);
}

void Setup::ignore_switched_off() {
  for (const auto& [name, value] : node_.spec().attributes) {
    if (const auto* number = std::get_if<std::int64_t>(&value); number && *number == 0) ignore(name);
  }
}

Subgraph Setup::subgraph(std::string_view name) const {
  if (!subgraphs_) fail_unsupported("a subgraph runs only inside an executor");
  for (const auto& [attribute, graph] : node_.subgraphs()) {
    if (attribute == name) return subgraphs_(*graph);
  }
  fail_input("the attribute {} is missing", name);
}

std::shared_ptr<Kept> Setup::keep(std::initializer_list<std::size_t> inputs,
                                  std::initializer_list<std::size_t> replaced) {
  if (std::ranges::any_of(inputs,
                          [&](std::size_t index) { return node_.input(index) && !node_.constant_input(index); }))
    return nullptr;
  std::shared_ptr<Kept>& kept = kept_[{&node_, kept_count_++}];
  if (kept) return kept;
  kept = std::make_shared<Kept>();
  for (const std::size_t index : replaced) {
    // 16-bit floats are widened before each call.
    if (node_.input(index) && !is_half(node_.constant_input(index)->type())) kept->replaces.push_back({&node_, index});
  }
  return kept;
}

void Setup::expect_all_read() const {
  for (const auto& [name, value] : node_.spec().attributes) {
    if (!read_.contains(name) && name != qdq::kFolds) fail_unsupported("the attribute {} is not supported", name);
  }
}

std::size_t Setup::index_of_choice(std::string_view name, std::initializer_list<std::string_view> choices) {
  const std::optional<std::string> value = optional<std::string>(name);
  if (!value) return 0;
  const auto* found = std::ranges::find(choices, *value);
  if (found == choices.end())
    fail_unsupported("{} \"{}\" is not supported; expected one of {}", name, *value, listed(choices));
  return found - choices.begin();
}

}  // namespace qfuse::runtime
