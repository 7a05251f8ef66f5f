// Ops that put elements in order.
#include <bit>
#include <cmath>

#include "core/convert.h"
#include "core/element_type.h"
#include "core/shape.h"
#include "runtime/ops/lines.h"
#include "runtime/ops/movement.h"
#include "runtime/registry.h"

namespace qfuse::runtime {
namespace {

using Key = std::uint64_t;

constexpr Key kSignBit = Key{1} << 63;

/// Both zeros have one key, and every NaN has the greatest.
Key key_of(double value) {
  if (std::isnan(value)) return ~Key{0};
  const auto magnitude = std::bit_cast<Key>(std::abs(value));
  return value < 0 ? kSignBit - magnitude : kSignBit + magnitude;
}

/// Integers that are ordered like the elements, so that one sort serves every type and NaN cannot derail it.
std::vector<Key> sort_keys(const Tensor& tensor) {
  if (tensor.type() == ElementType::uint64) return to_vector<Key>(tensor);
  std::vector<Key> keys(tensor.size());
  if (is_floating(tensor.type())) {
    std::ranges::transform(to_vector<double>(tensor), keys.begin(), key_of);
  } else {
    std::ranges::transform(to_vector<Key>(tensor), keys.begin(), [](Key bits) { return bits ^ kSignBit; });
  }
  return keys;
}

Operator top_k(Setup& setup) {
  setup.ignore("sorted");  // without it any order is right
  return [given_axis = setup.integer("axis", -1), largest = setup.flag("largest", true)](Call& call) {
    const Tensor& input = call.input(0);
    const std::size_t axis = resolve_axis(given_axis, input.rank());
    const auto count = to_scalar<std::int64_t>(call.input(1));
    Shape shape = input.shape();
    if (count < 0 || count > shape[axis]) fail_input("expected a k from 0 to {}, found {}", shape[axis], count);
    shape[axis] = count;
    const std::vector<Key> keys = sort_keys(input);
    Shape indices(element_count(shape)), offsets(indices.size());
    std::vector<std::pair<Key, std::int64_t>> ranked;  // of equal elements, the first wins
    for_each_line(input.shape(), axis, [&](const Line& line) {
      ranked.clear();
      for (std::int64_t i = 0; i < line.length; ++i)
        ranked.emplace_back(largest ? ~keys[line.at(i)] : keys[line.at(i)], i);
      std::partial_sort(ranked.begin(), ranked.begin() + count, ranked.end());
      const Line out{line.outer, line.inner, count, line.step};
      for (std::int64_t i = 0; i < count; ++i) {
        indices[out.at(i)] = ranked[i].second;
        offsets[out.at(i)] = line.at(ranked[i].second);
      }
    });
    call.set_output(take_elements(call, input, offsets, shape));
    if (call.output_count() > 1) call.set_output(Tensor::of(shape, indices), 1);
  };
}

/// For each entry of `axis`, the first one that equals it; and those first ones, in ascending order of their values.
std::pair<Shape, Shape> find_duplicates(Call& call, const Tensor& input, std::size_t axis) {
  const std::int64_t length = input.shape()[axis];
  const Shape around{element_count(input.shape(), 0, axis), length,
                     element_count(input.shape(), axis + 1, input.rank())};
  const std::vector<Key> keys = sort_keys(transpose(call, input.reshaped(around), {1, 0, 2}));
  const std::int64_t width = around[0] * around[2];
  const auto is_less = [&](std::int64_t a, std::int64_t b) {
    return std::ranges::lexicographical_compare(std::span(keys).subspan(a * width, width),
                                                std::span(keys).subspan(b * width, width));
  };
  Shape order = all_axes(length), first_equal(length), distinct;
  std::ranges::stable_sort(order, is_less);
  for (const std::int64_t entry : order) {
    if (distinct.empty() || is_less(distinct.back(), entry)) distinct.push_back(entry);
    first_equal[entry] = distinct.back();
  }
  return {first_equal, distinct};
}

Operator unique(Setup& setup) {
  return [given_axis = setup.optional<std::int64_t>("axis"), sorted = setup.flag("sorted", true)](Call& call) {
    const Tensor input = given_axis ? call.input(0) : call.input(0).reshaped({element_count(call.input(0).shape())});
    const std::size_t axis = resolve_axis(given_axis.value_or(0), input.rank());
    auto [first_equal, distinct] = find_duplicates(call, input, axis);
    if (!sorted) std::ranges::sort(distinct);
    Shape inverse(first_equal.size()), counts(distinct.size());
    for (std::int64_t i = 0; i < std::ssize(distinct); ++i) inverse[distinct[i]] = i;
    for (std::size_t entry = 0; entry < inverse.size(); ++entry) {
      inverse[entry] = inverse[first_equal[entry]];
      ++counts[inverse[entry]];
    }
    const Tensor outputs[] = {take_along(call, input, axis, distinct), vector_tensor(distinct), vector_tensor(inverse),
                              vector_tensor(counts)};
    for (std::size_t i = 0; i < std::min(call.output_count(), std::size(outputs)); ++i) call.set_output(outputs[i], i);
  };
}

constexpr OpEntry kSortingOps[] = {
    {.op = "TopK", .create = top_k, .max_outputs = 2, .takes_half = true},
    {.op = "Unique", .create = unique, .max_outputs = 4, .takes_half = true},
};

}  // namespace

std::span<const OpEntry> sorting_ops() { return kSortingOps; }

}  // namespace qfuse::runtime
