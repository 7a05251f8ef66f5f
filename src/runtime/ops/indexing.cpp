// Ops that choose elements by their position, or turn positions into tensors and back.
#include "core/convert.h"
#include "core/element_type.h"
#include "core/shape.h"
#include "core/strided.h"
#include "runtime/ops/lines.h"
#include "runtime/ops/movement.h"
#include "runtime/registry.h"

namespace qfuse::runtime {
namespace {

/// The row-major positions of the elements that are not zero.
Shape nonzero_positions(const Tensor& tensor) {
  const Tensor mask = converted(tensor, ElementType::boolean);
  const std::span<const bool> is_set = mask.values<bool>();
  Shape positions;
  for (std::int64_t i = 0; i < std::ssize(is_set); ++i) {
    if (is_set[i]) positions.push_back(i);
  }
  return positions;
}

void non_zero(Call& call) {
  const Shape &shape = call.input(0).shape(), strides = strides_of(shape), positions = nonzero_positions(call.input(0));
  auto out = call.output(ElementType::int64, {std::ssize(shape), std::ssize(positions)}).values<std::int64_t>().begin();
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    for (const std::int64_t position : positions) *out++ = position / strides[axis] % shape[axis];
  }
}

Operator compress(Setup& setup) {
  return [given_axis = setup.optional<std::int64_t>("axis")](Call& call) {
    const Tensor input = given_axis ? call.input(0) : call.input(0).reshaped({element_count(call.input(0).shape())});
    const Tensor& condition = call.input(1);
    if (condition.rank() != 1) fail_input("expected a condition of one axis, found {}", shape_text(condition.shape()));
    const std::size_t axis = resolve_axis(given_axis.value_or(0), input.rank());
    const Shape kept = nonzero_positions(condition);
    if (!kept.empty() && kept.back() >= input.shape()[axis]) {
      fail_input("the condition selects entry {} of an axis of {}", kept.back(), input.shape()[axis]);
    }
    call.set_output(take_along(call, input, axis, kept));
  };
}

Operator one_hot(Setup& setup) {
  return [given_axis = setup.integer("axis", -1)](Call& call) {
    const Tensor& off_and_on = call.input(2);
    if (off_and_on.size() != 2) fail_input("expected two values, found the shape {}", shape_text(off_and_on.shape()));
    const auto depth = to_scalar<std::int64_t>(call.input(1));
    Shape shape = call.input(0).shape();
    const std::size_t axis = resolve_axis(given_axis, shape.size() + 1);
    shape.insert(shape.begin() + static_cast<std::ptrdiff_t>(axis), depth);
    Tensor& output = call.output(off_and_on.type(), shape);
    copy_strided(off_and_on, 0, Shape(shape.size(), 0), output);
    const Shape indices = to_vector<std::int64_t>(call.input(0));
    const std::size_t bytes = bytes_of(output.type());
    auto next = indices.begin();
    for_each_line(shape, axis, [&](const Line& line) {
      const std::int64_t index = *next++;
      if (index < -depth || index >= depth) return;
      std::copy_n(off_and_on.bytes() + bytes, bytes, output.bytes() + line.at(resolve_index(index, depth)) * bytes);
    });
  };
}

Operator trilu(Setup& setup) {
  return [upper = setup.flag("upper", true)](Call& call) {
    const Tensor& input = call.input(0);
    if (input.rank() < 2) fail_input("expected matrices, found the shape {}", shape_text(input.shape()));
    const std::int64_t rows = input.shape().end()[-2], columns = input.shape().back();
    const std::int64_t diagonal = std::clamp(call.scalar_or<std::int64_t>(1, 0), -rows, columns);
    const std::size_t bytes = bytes_of(input.type());
    std::byte* out = call.output_like(input).bytes();
    std::copy_n(input.bytes(), input.byte_size(), out);
    for_each_line(input.shape(), input.rank() - 1, [&](const Line& row) {
      const std::int64_t edge = std::clamp<std::int64_t>(row.outer % rows + diagonal + (upper ? 0 : 1), 0, columns);
      std::fill(out + row.at(upper ? 0 : edge) * bytes, out + row.at(upper ? edge : columns) * bytes, std::byte{0});
    });
  };
}

Operator eye_like(Setup& setup) {
  return [type = setup.optional<std::int64_t>("dtype"), diagonal = setup.integer("k", 0)](Call& call) {
    const Tensor& input = call.input(0);
    if (input.rank() != 2) fail_input("expected a matrix, found the shape {}", shape_text(input.shape()));
    Tensor eye = call.temporary(ElementType::boolean, input.shape());
    const std::span<bool> values = eye.values<bool>();
    for_each_line(input.shape(), 1, [&](const Line& row) {
      for (std::int64_t column = 0; column < row.length; ++column)
        values[row.at(column)] = column - row.outer == diagonal;
    });
    call.set_output(converted(eye, type ? static_cast<ElementType>(*type) : input.type()));
  };
}

Operator reverse_sequence(Setup& setup) {
  const std::int64_t batch_axis = setup.integer("batch_axis", 1), time_axis = setup.integer("time_axis", 0);
  if (std::min(batch_axis, time_axis) != 0 || std::max(batch_axis, time_axis) != 1) {
    fail_input("expected batch_axis and time_axis to be 0 and 1 in any order, found {} and {}", batch_axis, time_axis);
  }
  return [=](Call& call) {
    const Shape &shape = call.input(0).shape(), lengths = to_vector<std::int64_t>(call.input(1));
    if (shape.size() < 2 || std::ssize(lengths) != shape[batch_axis]) {
      fail_input("{} sequence lengths do not fit the shape {}", lengths.size(), shape_text(shape));
    }
    const Tensor steps = call.input(0).reshaped({shape[0] * shape[1], element_count(shape, 2, shape.size())});
    Shape sources(steps.shape()[0]);
    auto next = lengths.begin();
    for_each_line({shape[0], shape[1]}, time_axis, [&](const Line& line) {
      const std::int64_t length = *next++;
      if (length < 0 || length > line.length) {
        fail_input("expected a sequence length from 0 to {}, found {}", line.length, length);
      }
      for (std::int64_t i = 0; i < line.length; ++i) sources[line.at(i)] = line.at(i < length ? length - 1 - i : i);
    });
    call.set_output(take_along(call, steps, 0, sources).reshaped(shape));
  };
}

constexpr OpEntry kIndexingOps[] = {
    {.op = "Compress", .create = compress, .takes_half = true},
    {.op = "EyeLike", .create = eye_like, .takes_half = true},
    {.op = "NonZero", .create = stateless<non_zero>, .takes_half = true},
    {.op = "OneHot", .create = one_hot, .takes_half = true},
    {.op = "ReverseSequence", .create = reverse_sequence, .takes_half = true},
    {.op = "Trilu", .create = trilu, .takes_half = true},
};

}  // namespace

std::span<const OpEntry> indexing_ops() { return kIndexingOps; }

}  // namespace qfuse::runtime
