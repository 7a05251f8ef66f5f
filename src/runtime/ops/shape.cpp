// Ops that read or change a shape without touching the elements, and ops that make a tensor from one.
#include <cmath>

#include "core/convert.h"
#include "core/element_type.h"
#include "core/shape.h"
#include "core/strided.h"
#include "runtime/registry.h"

namespace qfuse::runtime {
namespace {

void identity(Call& call) { call.set_output(call.input(0)); }

Operator dropout(Setup& setup) {
  setup.ignore("seed");  // nothing is ever dropped
  return [](Call& call) {
    const bool trains = call.scalar_or(2, false);
    const double ratio = call.scalar_or(1, 0.5);
    if (trains && ratio != 0) fail_unsupported("training mode is supported only with a ratio of 0, found {}", ratio);
    call.set_output(call.input(0));
    if (call.output_count() > 1) {
      std::ranges::fill(call.output(ElementType::boolean, call.input(0).shape(), 1).values<bool>(), true);
    }
  };
}

Operator bit_cast(Setup& setup) {
  return [type = static_cast<ElementType>(setup.required<std::int64_t>("to"))](Call& call) {
    const Tensor& input = call.input(0);
    if (bits_of(type) != bits_of(input.type())) {
      fail_input("expected a type as wide as {}, found {}", input.type(), type);
    }
    if (type == ElementType::boolean) {  // a bool must hold 0 or 1
      std::transform(input.bytes(), input.bytes() + input.size(),
                     call.output(type, input.shape()).values<bool>().begin(),
                     [](std::byte bits) { return bits != std::byte{0}; });
    } else {
      std::copy_n(input.bytes(), input.byte_size(), call.output(type, input.shape()).bytes());
    }
  };
}

void size(Call& call) { call.set_output(scalar_tensor(static_cast<std::int64_t>(call.input(0).size()))); }

Operator shape(Setup& setup) {
  return [start = setup.integer("start", 0), end = setup.optional<std::int64_t>("end")](Call& call) {
    const Shape& whole = call.input(0).shape();
    const std::int64_t rank = std::ssize(whole);
    const auto resolve = [&](std::int64_t axis) {
      return std::clamp<std::int64_t>(axis < 0 ? axis + rank : axis, 0, rank);
    };
    const std::int64_t first = resolve(start), last = std::max(first, resolve(end.value_or(rank)));
    call.set_output(vector_tensor(Shape(whole.begin() + first, whole.begin() + last)));
  };
}

/// See size_steps.h. Each input has three numbers in `terms`: the size that it adds to, its axis, and a factor.
Operator sizes(Setup& setup) {
  return [constants = setup.integers("constants"), terms = setup.integers("terms"),
          is_scalar = setup.flag("scalar")](Call& call) {
    const auto sums =
        call.output(ElementType::int64, is_scalar ? Shape{} : Shape{std::ssize(constants)}).values<std::int64_t>();
    std::ranges::copy(constants, sums.begin());
    for (std::size_t i = 0; i < call.input_count(); ++i) {
      const Shape& shape = call.input(i).shape();
      const std::uint64_t length = shape[resolve_axis(terms[3 * i + 1], shape.size())];  // unsigned, to wrap
      sums[terms[3 * i]] = static_cast<std::int64_t>(sums[terms[3 * i]] + length * terms[3 * i + 2]);
    }
  };
}

Operator reshape(Setup& setup) {
  return [allow_zero = setup.flag("allowzero")](Call& call) {
    const Tensor& input = call.input(0);
    const Shape requested = to_vector<std::int64_t>(call.input(1));
    // Copied axes cancel out of the length of a free one, which so stays defined if they are empty.
    Shape result = requested, other_inputs = input.shape(), other_outputs = requested;
    for (std::size_t axis = 0; axis < std::min(result.size(), input.rank()) && !allow_zero; ++axis) {
      if (result[axis] != 0) continue;
      result[axis] = input.shape()[axis];
      other_inputs[axis] = other_outputs[axis] = 1;
    }
    if (const auto free = std::ranges::find(result, -1); free != result.end()) {
      other_outputs[free - result.begin()] = 1;
      *free = element_count(other_inputs) / std::max<std::int64_t>(element_count(other_outputs), 1);
    }
    if (element_count(result) != static_cast<std::int64_t>(input.size())) {
      fail_input("the shape {} cannot be reshaped to {}", shape_text(input.shape()), shape_text(requested));
    }
    call.set_output(input.reshaped(result));
  };
}

Operator flatten(Setup& setup) {
  return [axis = setup.integer("axis", 1)](Call& call) {
    const Shape& whole = call.input(0).shape();
    const std::size_t split = axis == std::ssize(whole) ? whole.size() : resolve_axis(axis, whole.size());
    call.set_output(
        call.input(0).reshaped({element_count(whole, 0, split), element_count(whole, split, whole.size())}));
  };
}

void squeeze(Call& call) {
  const Tensor& input = call.input(0);
  const std::vector<bool> listed_axes =
      axis_mask(call.optional_input(1) ? to_vector<std::int64_t>(call.input(1)) : Shape{}, input.rank());
  const bool every_unit_axis = !call.optional_input(1) || call.input(1).size() == 0;
  Shape result;
  for (std::size_t axis = 0; axis < input.rank(); ++axis) {
    const std::int64_t length = input.shape()[axis];
    if (listed_axes[axis] && length != 1)
      fail_input("axis {} of {} is not of length 1", axis, shape_text(input.shape()));
    if (length != 1 || !(every_unit_axis || listed_axes[axis])) result.push_back(length);
  }
  call.set_output(input.reshaped(result));
}

void unsqueeze(Call& call) {
  const Tensor& input = call.input(0);
  const Shape axes = to_vector<std::int64_t>(call.input(1));
  Shape result;
  auto next = input.shape().begin();
  for (const bool is_new : axis_mask(axes, input.rank() + axes.size())) result.push_back(is_new ? 1 : *next++);
  call.set_output(input.reshaped(result));
}

Operator constant_of_shape(Setup& setup) {
  const Tensor value = setup.optional<Tensor>("value").value_or(scalar_tensor(0.0F));
  expect_scalar(value);
  return [=](Call& call) {
    Tensor& result = call.output(value.type(), to_vector<std::int64_t>(call.input(0)));
    copy_strided(value, 0, Shape(result.rank(), 0), result);
  };
}

Operator range(Setup& setup) {
  setup.ignore("stash_type");  // concerns only the 16-bit float types
  return [](Call& call) {
    visit_among<float, double, std::int16_t, std::int32_t, std::int64_t>(call.input(0).type(), [&]<class T>() {
      const T start = to_scalar<T>(call.input(0)), limit = to_scalar<T>(call.input(1)),
              delta = to_scalar<T>(call.input(2));
      using Quotient = std::conditional_t<std::is_integral_v<T>, long double, T>;
      const Quotient count = std::ceil((static_cast<Quotient>(limit) - start) / delta);
      if (!(std::abs(count) < 1e15)) fail_input("a range from {} to {} by {} has no end", start, limit, delta);
      const std::span<T> values =
          call.output(call.input(0).type(), {std::max<std::int64_t>(count, 0)}).template values<T>();
      for (std::int64_t i = 0; i < std::ssize(values); ++i) {
        // On the way to an element that fits, the product may not.
        using Step = std::conditional_t<std::is_integral_v<T>, std::uint64_t, T>;
        values[i] = static_cast<T>(static_cast<Step>(start) + static_cast<Step>(i) * static_cast<Step>(delta));
      }
    });
  };
}

constexpr OpEntry kShapeOps[] = {
    {.op = "BitCast", .create = bit_cast, .takes_half = true},
    {"ConstantOfShape", constant_of_shape},
    {.op = "Dropout", .create = dropout, .max_outputs = 2, .takes_half = true},
    {.op = "Flatten", .create = flatten, .takes_half = true},
    {.op = "Identity", .create = stateless<identity>, .takes_half = true},
    {"Range", range},
    {.op = "Reshape", .create = reshape, .takes_half = true},
    {.op = "Shape", .create = shape, .takes_half = true},
    {.op = "Size", .create = stateless<size>, .takes_half = true},
    {.op = "Sizes", .create = sizes, .domain = kPrivate, .takes_half = true},
    {.op = "Squeeze", .create = stateless<squeeze>, .takes_half = true},
    {.op = "Unsqueeze", .create = stateless<unsqueeze>, .takes_half = true},
};

}  // namespace

std::span<const OpEntry> shape_ops() { return kShapeOps; }

}  // namespace qfuse::runtime
