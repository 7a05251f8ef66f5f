// Sequences and optionals.
#include "core/sequence.h"

#include "core/convert.h"
#include "core/shape.h"
#include "runtime/ops/movement.h"
#include "runtime/registry.h"

namespace qfuse::runtime {
namespace {

/// Input 1 or 2 as an index from the front. `past_end` allows the position after the last item.
std::ptrdiff_t position_of(const Call& call, std::size_t input, bool past_end) {
  const std::ptrdiff_t count = std::ssize(items_of(call.input(0))), last = past_end ? count : count - 1;
  const std::int64_t given = call.scalar_or<std::int64_t>(input, last);
  if (given < -count || given > last || last < 0) fail_input("position {} is out of range for {} items", given, count);
  return given < 0 ? given + count : given;
}

Operator empty(Setup& setup) {
  setup.ignore("dtype");  // items carry their own type
  return [](Call& call) { call.set_output(make_sequence({})); };
}

void construct(Call& call) { call.set_output(make_sequence(call.inputs_between(0, call.input_count()))); }

std::vector<Tensor> copied_items(const Call& call) {
  const std::span<const Tensor> items = items_of(call.input(0));
  return {items.begin(), items.end()};
}

void insert(Call& call) {
  const std::ptrdiff_t position = position_of(call, 2, /*past_end=*/true);
  if (position == std::ssize(items_of(call.input(0))))
    return void(call.set_output(appended(call.input(0), call.input(1))));
  std::vector<Tensor> items = copied_items(call);
  items.insert(items.begin() + position, call.input(1));
  call.set_output(make_sequence(std::move(items)));
}

void erase(Call& call) {
  std::vector<Tensor> items = copied_items(call);
  items.erase(items.begin() + position_of(call, 1, /*past_end=*/false));
  call.set_output(make_sequence(std::move(items)));
}

void at(Call& call) { call.set_output(items_of(call.input(0))[position_of(call, 1, /*past_end=*/false)]); }

void length(Call& call) { call.set_output(scalar_tensor<std::int64_t>(std::ssize(items_of(call.input(0))))); }

Operator concat_from_sequence(Setup& setup) {
  return [axis = setup.required<std::int64_t>("axis"), new_axis = setup.flag("new_axis")](Call& call) {
    call.set_output(new_axis ? stack(call, copied_items(call), axis)
                             : concatenate(call, items_of(call.input(0)), axis));
  };
}

Shape part_lengths(const Tensor* split, std::int64_t length) {
  if (split && split->rank() > 0) return to_vector<std::int64_t>(*split);
  const std::int64_t each = split ? to_scalar<std::int64_t>(*split) : 1;
  if (each < 1) fail_input("expected parts of a positive length, found {}", each);
  expect_sequence_length(length / each);
  Shape lengths(length / each, each);
  if (length % each != 0) lengths.push_back(length % each);
  return lengths;
}

Operator split_to_sequence(Setup& setup) {
  return [given_axis = setup.integer("axis", 0), keep_axis = setup.flag("keepdims", true)](Call& call) {
    const Tensor& input = call.input(0);
    expect_tensor(input);
    const std::size_t axis = resolve_axis(given_axis, input.rank());
    const std::int64_t length = input.shape()[axis];
    const Shape lengths = part_lengths(call.optional_input(1), length);
    std::vector<Tensor> items;
    std::int64_t start = 0;
    for (const std::int64_t part : lengths) {
      if (part < 0 || part > length - start) break;
      items.push_back(keep_axis || call.optional_input(1) ? stretch_of(call, input, axis, start, part)
                                                          : entry_of(call, input, axis, start));
      start += part;
    }
    if (items.size() != lengths.size() || start != length)
      fail_input("the lengths {} do not cut an axis of {}", shape_text(lengths), length);
    call.set_output(make_sequence(std::move(items)));
  };
}

Operator optional(Setup& setup) {
  setup.ignore("type");  // nothing reads the type of an empty optional
  return [](Call& call) { call.set_output(call.optional_input(0) ? call.input(0) : Tensor{}); };
}

void has_element(Call& call) { call.set_output(scalar_tensor(call.optional_input(0) && !is_nothing(call.input(0)))); }

void get_element(Call& call) {
  if (is_nothing(call.input(0))) fail_input("the optional is empty");
  call.set_output(call.input(0));
}

constexpr OpEntry any_type(std::string_view op, Operator (*create)(Setup&)) {
  return {.op = op, .create = create, .takes_half = true};
}

constexpr OpEntry kSequenceOps[] = {
    any_type("ConcatFromSequence", concat_from_sequence),
    any_type("Optional", optional),
    any_type("OptionalGetElement", stateless<get_element>),
    any_type("OptionalHasElement", stateless<has_element>),
    any_type("SequenceAt", stateless<at>),
    any_type("SequenceConstruct", stateless<construct>),
    any_type("SequenceEmpty", empty),
    any_type("SequenceErase", stateless<erase>),
    any_type("SequenceInsert", stateless<insert>),
    any_type("SequenceLength", stateless<length>),
    any_type("SplitToSequence", split_to_sequence),
};

}  // namespace

std::span<const OpEntry> sequence_ops() { return kSequenceOps; }

}  // namespace qfuse::runtime
