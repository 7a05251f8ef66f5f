// Ops that copy elements without computing on them.
#include "runtime/ops/movement.h"

#include <cstring>
#include <numeric>

#include "core/convert.h"
#include "core/element_type.h"
#include "core/planes.h"
#include "core/shape.h"
#include "core/strided.h"
#include "runtime/lowering.h"
#include "runtime/registry.h"

namespace qfuse::runtime {
namespace {

Tensor strided_copy(Call& call, const Tensor& input, Shape shape, std::int64_t offset, const Shape& strides) {
  // Where only axes of length 1 move, the elements stay as they are.
  bool keeps_order = offset == 0 && element_count(shape) == static_cast<std::int64_t>(input.size());
  for (std::int64_t axis = std::ssize(shape), dense = 1; keeps_order && axis-- > 0; dense *= shape[axis])
    keeps_order = shape[axis] == 1 || strides[axis] == dense;
  if (keeps_order && bits_of(input.type()) >= 8) return input.reshaped(std::move(shape));
  bytes_of(input.type());  // refuses a type that cannot be moved, which a thread must not
  Tensor result = call.temporary(input.type(), std::move(shape));
  const std::int64_t parts = call.kernels().threads();
  call.kernels().parallel_for(parts, std::ssize(result) / parts / 4, [&](std::int64_t begin, std::int64_t end) {
    if (end - begin == parts) return copy_strided(input, offset, strides, result);
    for (std::int64_t part = begin; part < end; ++part) copy_strided(input, offset, strides, result, part, parts);
  });
  return result;
}

/// Calls `copy(first, count)` for all of `rows`, in blocks that stay in the cache while several passes fill them.
void by_blocks(Call& call, std::int64_t rows, std::int64_t row_bytes,
               FunctionRef<void(std::int64_t, std::int64_t)> copy) {
  constexpr std::int64_t kBlockBytes = 16384, kLeastRows = 8;
  const std::int64_t together = std::max(kBlockBytes / row_bytes, kLeastRows);
  call.kernels().parallel_for(rows, row_bytes / 16 + 1, [&](std::int64_t begin, std::int64_t end) {
    for (; begin < end; begin += together) copy(begin, std::min(together, end - begin));
  });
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

const Shape& image_shape(const Tensor& input) {
  if (input.rank() != 4) fail_input("expected 4 axes, found the shape {}", shape_text(input.shape()));
  return input.shape();
}

Operator depth_to_space(Setup& setup) {
  return [block = block_size(setup), channels_outermost = setup.choice<bool>("mode", {"DCR", "CRD"}),
          channels_last = setup.flag(kChannelsLast)](Call& call) {
    const Tensor& input = call.input(0);
    Shape image = image_shape(input);
    const std::int64_t depth = channels_last ? 3 : 1, channels = image[depth] / (block * block);
    // The axes, with the depth in three: its channel, and the row and column within a block.
    Shape split = image;
    split[depth] = block;
    split.insert(split.begin() + depth + (channels_outermost ? 0 : 1), {channels, block});
    if (!channels_outermost) std::swap(split[depth + 1], split[depth + 2]);
    const std::int64_t channel = depth + (channels_outermost ? 0 : 2), row = depth + (channels_outermost ? 1 : 0);
    const Shape order = channels_last ? Shape{0, 1, row, 2, row + 1, channel} : Shape{0, channel, 4, row, 5, row + 1};
    for (std::int64_t axis = 1; axis < 4; ++axis) image[axis] = axis == depth ? channels : image[axis] * block;
    call.set_output(transpose(call, input.reshaped(split), order).reshaped(image));
  };
}

Operator repeat_channels(Setup& setup) {
  return [repeats = setup.required<std::int64_t>("repeats")](Call& call) {
    const Tensor& input = call.input(0);
    Shape shape = input.shape();
    const std::int64_t count = std::ssize(input);
    const Tensor repeated = expand(call, input.reshaped({count, 1}), {count, repeats});
    shape[resolve_axis(-1, shape.size())] *= repeats;
    call.set_output(repeated.reshaped(shape));
  };
}

Operator space_to_depth(Setup& setup) {
  return [block = block_size(setup)](Call& call) {
    const Shape& image = image_shape(call.input(0));
    const std::int64_t batch = image[0], channels = image[1], height = image[2], width = image[3];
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
    {"RepeatChannels", repeat_channels, kPrivate},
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
  const std::int64_t row_bytes = static_cast<std::int64_t>(result.size() * bytes_of(result.type())) / outer;
  by_blocks(call, outer, row_bytes, [&](std::int64_t first, std::int64_t count) {
    std::byte* out = result.bytes() + first * row_bytes;
    for (const Tensor& part : parts) {
      const std::int64_t bytes = row_bytes / shape[axis] * part.shape()[axis];
      copy_rows(part.bytes() + first * bytes, bytes, out, row_bytes, bytes, count);
      out += bytes;
    }
  });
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
  const std::int64_t count = std::ssize(indices), step = count > 1 ? indices[1] - indices[0] : 0;
  const auto breaks_step = [&](std::int64_t a, std::int64_t b) { return b - a != step; };
  if (count > 0 && std::min(indices[0], indices.back()) >= 0 &&
      std::ranges::adjacent_find(indices, breaks_step) == indices.end()) {
    Shape strides = strides_of(input.shape());
    strides[axis] *= step;
    return strided_copy(call, input, std::move(shape), indices[0] * inner, strides);
  }
  Tensor result = call.temporary(input.type(), shape);
  if (result.size() == 0) return result;
  const auto size = static_cast<std::int64_t>(bytes_of(input.type()));
  const std::int64_t entry = inner * size;
  // Indices that count up are copied as one run.
  const auto copy = [&](std::int64_t row, std::int64_t rows, std::int64_t at, std::int64_t end) {
    for (std::int64_t run = 1; at < end; at += run) {
      const std::int64_t index = indices[at];
      const std::int64_t rise = index >= 0 && at + 1 < end && indices[at + 1] == index + 1 ? 1 : 0;
      for (run = 1; at + run < end && indices[at + run] == index + run * rise;) ++run;
      std::byte* const out = result.bytes() + (row * count + at) * entry;
      if (index < 0) {
        for (std::int64_t i = 0; i < rows; ++i)
          copy_rows(fill->bytes(), 0, out + i * count * entry, size, size, run * inner);
        continue;
      }
      const std::byte* const in = input.bytes() + (row * length + index) * entry;
      for (std::int64_t copies = 0; copies < (rise == 0 ? run : 1); ++copies)
        copy_rows(in, length * entry, out + copies * entry, count * entry, (rise == 0 ? 1 : run) * entry, rows);
    }
  };
  if (outer > 1) {
    by_blocks(call, outer, count * entry, [&](std::int64_t row, std::int64_t rows) { copy(row, rows, 0, count); });
  } else {
    call.kernels().parallel_for(count, entry / 16 + 1, [&](std::int64_t at, std::int64_t end) { copy(0, 1, at, end); });
  }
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
