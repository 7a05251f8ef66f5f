// Ops that copy elements without computing on them.
#include "runtime/ops/movement.h"

#include <cstring>
#include <numeric>

#include "core/convert.h"
#include "core/element_type.h"
#include "core/shape.h"
#include "core/strided.h"
#include "runtime/registry.h"

namespace qfuse::runtime {
namespace {

Tensor strided_copy(Call& call, const Tensor& input, Shape shape, std::int64_t offset, const Shape& strides) {
  Tensor result = call.temporary(input.type(), std::move(shape));
  copy_strided(input, offset, strides, result);
  return result;
}

Operator transpose_op(Setup& setup) {
  return [given = setup.optional<Shape>("perm")](Call& call) {
    Shape reversed = all_axes(call.input(0).rank());
    std::ranges::reverse(reversed);
    if (given && !std::ranges::is_permutation(*given, reversed)) {
      fail_input("perm {} does not fit the shape {}", shape_text(*given), shape_text(call.input(0).shape()));
    }
    call.set_output(transpose(call, call.input(0), given.value_or(reversed)));
  };
}

void expand_op(Call& call) {
  const Tensor& input = call.input(0);
  call.set_output(expand(call, input, broadcast_shape(input.shape(), to_vector<std::int64_t>(call.input(1)))));
}

void tile(Call& call) {
  const Tensor& input = call.input(0);
  const Shape repeats = to_vector<std::int64_t>(call.input(1));
  if (repeats.size() != input.rank()) fail_input("expected {} repeats, found {}", input.rank(), repeats.size());
  Shape single, repeated, result;
  for (std::size_t axis = 0; axis < input.rank(); ++axis) {
    single.insert(single.end(), {1, input.shape()[axis]});
    repeated.insert(repeated.end(), {repeats[axis], input.shape()[axis]});
    result.push_back(element_count(repeated, 2 * axis, 2 * axis + 2));
  }
  call.set_output(expand(call, input.reshaped(single), repeated).reshaped(result));
}

void slice(Call& call) {
  const Tensor& input = call.input(0);
  const Shape starts = to_vector<std::int64_t>(call.input(1)), ends = to_vector<std::int64_t>(call.input(2));
  const Shape axes = axes_or_leading(call, 3, starts.size());
  const Shape steps = call.optional_input(4) ? to_vector<std::int64_t>(call.input(4)) : Shape(starts.size(), 1);
  if (ends.size() != starts.size() || axes.size() != starts.size() || steps.size() != starts.size()) {
    fail_input("starts, ends, axes and steps differ in length");
  }
  axis_mask(axes, input.rank());  // rejects repeats
  Shape shape = input.shape(), strides = strides_of(shape);
  std::int64_t offset = 0;
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const std::size_t axis = resolve_axis(axes[i], input.rank());
    const std::int64_t length = shape[axis], step = std::clamp(steps[i], -length - 1, length + 1);
    if (steps[i] == 0) fail_input("a step is 0");
    if (length == 0) continue;
    const std::int64_t highest = step > 0 ? length : length - 1;
    const auto resolve = [&](std::int64_t index, std::int64_t lowest) {
      return std::clamp(index < 0 ? index + length : index, lowest, highest);
    };
    const std::int64_t start = resolve(starts[i], 0), end = resolve(ends[i], step > 0 ? 0 : -1);
    shape[axis] = divide_up(std::max<std::int64_t>(step > 0 ? end - start : start - end, 0), std::abs(step));
    offset += start * strides[axis];
    strides[axis] *= step;
  }
  call.set_output(strided_copy(call, input, shape, offset, strides));
}

Operator split(Setup& setup) {
  setup.ignore("num_outputs");  // the node's outputs say the same
  return [given_axis = setup.integer("axis", 0)](Call& call) {
    const Tensor& input = call.input(0);
    const std::size_t axis = resolve_axis(given_axis, input.rank());
    const auto count = static_cast<std::int64_t>(call.output_count());
    const std::int64_t length = input.shape()[axis];
    const Shape lengths = call.optional_input(1) ? to_vector<std::int64_t>(call.input(1)) : even_parts(length, count);
    const bool in_range = std::ranges::all_of(lengths, [&](std::int64_t part) { return part >= 0 && part <= length; });
    if (std::ssize(lengths) != count || !in_range || std::reduce(lengths.begin(), lengths.end()) != length) {
      fail_input("the lengths {} do not cut an axis of {} into {} parts", shape_text(lengths), length, count);
    }
    for (std::int64_t i = 0, start = 0; i < count; start += lengths[i++])
      call.set_output(stretch_of(call, input, axis, start, lengths[i]), i);
  };
}

Operator concat(Setup& setup) {
  return [axis = setup.required<std::int64_t>("axis")](Call& call) {
    call.set_output(concatenate(call, call.inputs_between(0, call.input_count()), axis));
  };
}

Operator gather(Setup& setup) {
  return [given_axis = setup.integer("axis", 0)](Call& call) {
    const Tensor &input = call.input(0), &positions = call.input(1);
    const std::size_t axis = resolve_axis(given_axis, input.rank());
    const std::int64_t length = input.shape()[axis];
    Shape indices = to_vector<std::int64_t>(positions);
    for (std::int64_t& index : indices) index = resolve_index(index, length);
    Shape shape = input.shape();
    shape.insert(shape.erase(shape.begin() + static_cast<std::ptrdiff_t>(axis)), positions.shape().begin(),
                 positions.shape().end());
    call.set_output(take_along(call, input, axis, indices).reshaped(shape));
  };
}

std::int64_t block_size(Setup& setup) {
  const auto block = setup.required<std::int64_t>("blocksize");
  if (block < 1 || block > 65536) fail_input("expected a blocksize from 1 to 65536, found {}", block);
  return block;
}

std::array<std::int64_t, 4> image_shape(const Tensor& input) {
  if (input.rank() != 4) fail_input("expected 4 axes, found the shape {}", shape_text(input.shape()));
  return {input.shape()[0], input.shape()[1], input.shape()[2], input.shape()[3]};
}

Operator depth_to_space(Setup& setup) {
  return [block = block_size(setup), channels_outermost = setup.choice<bool>("mode", {"DCR", "CRD"})](Call& call) {
    const Tensor& input = call.input(0);
    const auto [batch, depth, height, width] = image_shape(input);
    const std::int64_t channels = depth / (block * block);
    const Tensor moved =
        channels_outermost
            ? transpose(call, input.reshaped({batch, channels, block, block, height, width}), {0, 1, 4, 2, 5, 3})
            : transpose(call, input.reshaped({batch, block, block, channels, height, width}), {0, 3, 4, 1, 5, 2});
    call.set_output(moved.reshaped({batch, channels, height * block, width * block}));
  };
}

Operator space_to_depth(Setup& setup) {
  return [block = block_size(setup)](Call& call) {
    const auto [batch, channels, height, width] = image_shape(call.input(0));
    const Tensor blocks = call.input(0).reshaped({batch, channels, height / block, block, width / block, block});
    call.set_output(transpose(call, blocks, {0, 3, 5, 1, 2, 4})
                        .reshaped({batch, channels * block * block, height / block, width / block}));
  };
}

constexpr OpEntry kMovementOps[] = {
    {.op = "Concat", .create = concat, .takes_half = true},
    {.op = "DepthToSpace", .create = depth_to_space, .takes_half = true},
    {.op = "Expand", .create = stateless<expand_op>, .takes_half = true},
    {.op = "Gather", .create = gather, .takes_half = true},
    {.op = "Slice", .create = stateless<slice>, .takes_half = true},
    {.op = "SpaceToDepth", .create = space_to_depth, .takes_half = true},
    {.op = "Split", .create = split, .max_outputs = SIZE_MAX, .takes_half = true},
    {.op = "Tile", .create = stateless<tile>, .takes_half = true},
    {.op = "Transpose", .create = transpose_op, .takes_half = true},
};

}  // namespace

Tensor transpose(Call& call, const Tensor& input, const Shape& permutation) {
  return strided_copy(call, input, permuted(input.shape(), permutation), 0,
                      permuted(strides_of(input.shape()), permutation));
}

Tensor expand(Call& call, const Tensor& input, const Shape& shape) {
  return input.shape() == shape ? input : strided_copy(call, input, shape, 0, broadcast_strides(input.shape(), shape));
}

Tensor concatenate(Call& call, std::span<const Tensor> parts, std::int64_t given_axis) {
  if (parts.empty()) fail_input("there is nothing to concatenate");
  const std::size_t axis = resolve_axis(given_axis, parts[0].rank());
  Shape shape = parts[0].shape();
  shape[axis] = 0;
  for (const Tensor& part : parts) {
    Shape expected = shape;
    if (part.rank() == shape.size()) expected[axis] = part.shape()[axis];
    if (part.type() != parts[0].type() || part.shape() != expected) {
      fail_input("{} {} cannot be joined to {} {} on axis {}", part.type(), shape_text(part.shape()), parts[0].type(),
                 shape_text(parts[0].shape()), axis);
    }
    shape[axis] += part.shape()[axis];
  }
  Tensor result = call.temporary(parts[0].type(), shape);
  if (result.size() == 0) return result;
  const std::int64_t outer = element_count(shape, 0, axis);
  const std::size_t entry_bytes = element_count(shape, axis + 1, shape.size()) * bytes_of(result.type());
  std::byte* out = result.bytes();
  for (std::int64_t row = 0; row < outer; ++row) {
    for (const Tensor& part : parts) {
      const std::size_t bytes = part.shape()[axis] * entry_bytes;
      out = std::copy_n(part.bytes() + row * bytes, bytes, out);
    }
  }
  return result;
}

Tensor stretch_of(Call& call, const Tensor& input, std::size_t axis, std::int64_t start, std::int64_t length) {
  Shape shape = input.shape();
  const Shape strides = strides_of(shape);
  shape[axis] = length;
  return strided_copy(call, input, std::move(shape), start * strides[axis], strides);
}

Tensor entry_of(Call& call, const Tensor& input, std::size_t axis, std::int64_t index) {
  Shape shape = input.shape();
  shape.erase(shape.begin() + static_cast<std::ptrdiff_t>(axis));
  return stretch_of(call, input, axis, index, 1).reshaped(shape);
}

Tensor stack(Call& call, std::vector<Tensor> items, std::int64_t axis) {
  for (Tensor& item : items) {
    Shape shape = item.shape();
    shape.insert(shape.begin() + static_cast<std::ptrdiff_t>(resolve_axis(axis, shape.size() + 1)), 1);
    item = item.reshaped(shape);
  }
  return concatenate(call, items, axis);
}

Tensor take_along(Call& call, const Tensor& input, std::size_t axis, const Shape& indices, const Tensor* fill) {
  Shape shape = input.shape();
  const std::int64_t length = std::exchange(shape[axis], std::ssize(indices));
  const std::int64_t outer = element_count(shape, 0, axis), inner = element_count(shape, axis + 1, shape.size());
  Tensor result = call.temporary(input.type(), shape);
  if (result.size() == 0) return result;
  visit_by_size(input.type(), [&]<std::int64_t Size>() {
    std::byte* out = result.bytes();
    for (std::int64_t row = 0; row < outer; ++row) {
      const std::byte* in = input.bytes() + row * length * inner * Size;
      for (const std::int64_t index : indices) {
        if (index < 0) {
          for (std::int64_t i = 0; i < inner; ++i) std::memcpy(out + i * Size, fill->bytes(), Size);
        } else if (inner == 1) {
          std::memcpy(out, in + index * Size, Size);
        } else {
          std::memcpy(out, in + index * inner * Size, inner * Size);
        }
        out += inner * Size;
      }
    }
  });
  return result;
}

Tensor take_elements(Call& call, const Tensor& input, const Shape& offsets, Shape shape) {
  return take_along(call, input.reshaped({element_count(input.shape())}), 0, offsets).reshaped(std::move(shape));
}

std::int64_t resolve_index(std::int64_t index, std::int64_t length) {
  if (index < -length || index >= length) fail_input("index {} is out of range for an axis of {}", index, length);
  return index < 0 ? index + length : index;
}

Shape axes_or_leading(const Call& call, std::size_t index, std::size_t count) {
  return call.optional_input(index) ? to_vector<std::int64_t>(call.input(index)) : all_axes(count);
}

std::span<const OpEntry> movement_ops() { return kMovementOps; }

}  // namespace qfuse::runtime
