#include "core/strided.h"

#include "core/element_type.h"
#include "core/planes.h"
#include "core/shape.h"

namespace qfuse {
namespace {

struct Axis {
  std::int64_t length = 1;
  std::array<std::int64_t, kMaxWalkOperands> step{};
  std::int64_t index = 0;
};

/// Innermost first.
std::vector<Axis> merged_axes(const Shape& shape, std::span<const Shape> strides) {
  std::vector<Axis> axes;
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    if (shape[axis] == 1) continue;
    Axis outer{.length = shape[axis]};
    bool continues = !axes.empty();
    for (std::size_t operand = 0; operand < strides.size(); ++operand) {
      outer.step[operand] = strides[operand][axis];
      continues = continues && outer.step[operand] == axes.back().step[operand] * axes.back().length;
    }
    if (continues) {
      axes.back().length *= outer.length;
    } else {
      axes.push_back(outer);
    }
  }
  if (axes.empty()) axes.emplace_back();
  return axes;
}

void walk(std::span<Axis> axes, std::int64_t count, FunctionRef<void(const Run&)> visit) {
  Run run{.position = 0, .length = axes[0].length, .offset = {}, .step = axes[0].step};
  for (; run.position < count; run.position += run.length) {
    visit(run);
    for (Axis& axis : axes.subspan(1)) {
      const bool wraps = ++axis.index == axis.length;
      for (std::size_t operand = 0; operand < kMaxWalkOperands; ++operand) {
        run.offset[operand] += axis.step[operand] * (wraps ? 1 - axis.length : 1);
      }
      if (!wraps) break;
      axis.index = 0;
    }
  }
}

}  // namespace

void for_each_run(const Shape& shape, std::span<const Shape> strides, FunctionRef<void(const Run&)> visit) {
  std::vector<Axis> axes = merged_axes(shape, strides);
  walk(axes, element_count(shape), visit);
}

void copy_strided(const Tensor& source, std::int64_t offset, const Shape& strides, Tensor& target, std::int64_t part,
                  std::int64_t parts) {
  const auto size = static_cast<std::int64_t>(bytes_of(source.type()));
  if (target.size() == 0) return;
  std::vector<Axis> axes = merged_axes(target.shape(), {&strides, 1});
  Axis& outermost = axes.back();
  const std::int64_t inner = static_cast<std::int64_t>(target.size()) / outermost.length;
  const std::int64_t first = outermost.length * part / parts;
  outermost.length = outermost.length * (part + 1) / parts - first;
  offset += first * outermost.step[0];
  const std::int64_t count = outermost.length * inner;
  if (axes.size() == 1) axes.emplace_back();
  const Plane plane{size, axes[1].length, axes[0].length, axes[1].step[0], axes[0].step[0]};
  axes[1].length *= plane.columns;
  walk(std::span(axes).subspan(1), count, [&](const Run& run) {
    copy_plane(source.bytes() + (offset + run.offset[0]) * size, plane,
               target.bytes() + (first * inner + run.position) * size);
  });
}

Shape permuted(const Shape& values, const Shape& permutation) {
  Shape result;
  result.reserve(permutation.size());
  for (const std::int64_t axis : permutation) result.push_back(values[axis]);
  return result;
}

Tensor transposed(const Tensor& source, const Shape& permutation) {
  Tensor target(source.type(), permuted(source.shape(), permutation));
  copy_strided(source, 0, permuted(strides_of(source.shape()), permutation), target);
  return target;
}

void for_each_channel_run(const Shape& shape, std::size_t axis,
                          FunctionRef<void(std::int64_t, std::int64_t, std::int64_t)> visit) {
  const std::int64_t count = element_count(shape), inner = element_count(shape, axis + 1, shape.size());
  for (std::int64_t begin = 0; begin < count;) {
    for (std::int64_t channel = 0; channel < shape[axis]; ++channel, begin += inner)
      visit(channel, begin, begin + inner);
  }
}

}  // namespace qfuse
