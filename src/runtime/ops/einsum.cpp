// Einsum, as a chain of batched matrix products that takes the operands from left to right.
#include "core/convert.h"
#include "core/element_type.h"
#include "core/shape.h"
#include "core/strided.h"
#include "kernels/conv.h"
#include "runtime/ops/einsum_equation.h"
#include "runtime/registry.h"

namespace qfuse::runtime {
namespace {

struct Operand {
  Tensor values;
  Labels labels;
};

bool has(const Labels& labels, int label) { return std::ranges::find(labels, label) != labels.end(); }

/// In the order of their first occurrence, each once.
Labels merged(std::initializer_list<Labels> lists) {
  Labels result;
  for (const Labels& labels : lists) {
    for (const int label : labels) {
      if (!has(result, label)) result.push_back(label);
    }
  }
  return result;
}

/// A repeated label steps along a diagonal, and one that the operand lacks does not move.
Shape strides_along(const Operand& operand, const Labels& labels) {
  const Shape own = strides_of(operand.values.shape());
  Shape strides(labels.size(), 0);
  for (std::size_t i = 0; i < labels.size(); ++i) {
    for (std::size_t axis = 0; axis < own.size(); ++axis)
      strides[i] += operand.labels[axis] == labels[i] ? own[axis] : 0;
  }
  return strides;
}

/// Unsigned integers wrap around where signed ones are undefined, and give the same bits.
ElementType working_type(ElementType type) { return is_floating(type) ? type : ElementType::uint64; }

template <class Visitor>
void visit_working_type(ElementType type, Visitor&& visitor) {
  visit_among<float, double, std::uint64_t>(type, visitor);
}

struct ProductSize {
  std::int64_t batch, rows, depth, columns;

  /// Packing pays only if the right matrix is reused and fills the kernel's vectors.
  bool is_worth_packing() const { return rows >= 4 && depth >= 4 && columns >= 4 && rows * depth * columns >= 4096; }
};

/// Sums are kept wide, so that a long axis loses no precision.
template <class T>
using Accumulator = std::conditional_t<std::is_floating_point_v<T>, double, T>;

template <class T>
void multiply_plainly(const ProductSize& size, const T* left, const T* right, T* out) {
  std::vector<Accumulator<T>> sums(size.columns);
  for (std::int64_t row = 0; row < size.batch * size.rows; ++row) {
    const T* matrix = right + row / size.rows * size.depth * size.columns;
    std::ranges::fill(sums, 0);
    for (std::int64_t k = 0; k < size.depth; ++k) {
      const Accumulator<T> factor = left[row * size.depth + k];
      for (std::int64_t j = 0; j < size.columns; ++j) sums[j] += factor * matrix[k * size.columns + j];
    }
    out = std::copy(sums.begin(), sums.end(), out);
  }
}

void multiply_packed(kernels::Context& context, const ProductSize& size, const float* left, const float* right,
                     float* out) {
  for (std::int64_t i = 0; i < size.batch; ++i) {
    const kernels::FloatFilter filter =
        kernels::pack_filter(context.isa(), {.outputs = size.columns, .inputs = size.depth},
                             right + i * size.depth * size.columns, kernels::WeightStrides{1, size.columns, 0});
    convolve(context, {.batch = size.rows}, left + i * size.rows * size.depth, filter, kernels::FloatEpilogue{},
             out + i * size.rows * size.columns);
  }
}

/// One run of an Einsum.
class Contraction {
 public:
  Contraction(Call& call, Equation equation) : call_(call), equation_(std::move(equation)) {
    for (std::size_t i = 0; i < call.input_count(); ++i) note_lengths(equation_.inputs[i], call.input(i).shape());
  }

  Tensor result() {
    const ElementType type = call_.input(0).type();
    if (std::ranges::any_of(call_.inputs(), [](const Tensor* input) { return input->size() == 0; })) {
      return {type, shape_of(equation_.output)};
    }
    Operand product = operand(0);
    for (std::size_t i = 1; i < call_.input_count(); ++i) product = multiply(product, operand(i), needed_after(i));
    return converted(arranged(product, equation_.output), type);
  }

 private:
  void note_lengths(const Labels& labels, const Shape& shape) {
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      const std::int64_t on_diagonal = shape[std::ranges::find(labels, labels[axis]) - labels.begin()];
      std::int64_t& length = lengths_.try_emplace(labels[axis], 1).first->second;
      if (length == 1) length = shape[axis];
      if (shape[axis] != on_diagonal || (shape[axis] != 1 && shape[axis] != length)) {
        fail_input("axis {} of the shape {} should have the length {}", axis, shape_text(shape),
                   shape[axis] != on_diagonal ? on_diagonal : length);
      }
    }
  }

  Shape shape_of(const Labels& labels) const {
    Shape shape;
    for (const int label : labels) shape.push_back(lengths_.at(label));
    return shape;
  }

  std::int64_t count_of(const Labels& labels) const { return element_count(shape_of(labels)); }

  /// Without its axes of length 1, which makes them broadcast.
  Operand operand(std::size_t index) const {
    const Tensor& input = call_.input(index);
    Labels labels;
    for (std::size_t axis = 0; axis < input.rank(); ++axis) {
      if (input.shape()[axis] != 1) labels.push_back(equation_.inputs[index][axis]);
    }
    return {converted(input, working_type(call_.input(0).type())).reshaped(shape_of(labels)), labels};
  }

  Labels needed_after(std::size_t index) const {
    Labels needed = equation_.output;
    for (std::size_t i = index + 1; i < equation_.inputs.size(); ++i) needed = merged({needed, equation_.inputs[i]});
    return needed;
  }

  /// With the axes `labels`, and summed over all others.
  Tensor arranged(const Operand& source, const Labels& labels) {
    if (source.labels == labels) return source.values;
    Tensor result = call_.temporary(source.values.type(), shape_of(labels));
    const Labels walked = merged({source.labels, labels});
    if (walked.size() == labels.size()) {
      copy_strided(source.values, 0, strides_along(source, labels), result);
      return result;
    }
    const Shape strides[] = {strides_along(source, walked), strides_along({result, labels}, walked)};
    visit_working_type(result.type(), [&]<class T>() {
      const std::span<const T> values = source.values.values<T>();
      std::vector<Accumulator<T>> sums(result.size());
      for_each_run(shape_of(walked), strides, [&](const Run& run) {
        for (std::int64_t i = 0; i < run.length; ++i) {
          sums[run.offset[1] + i * run.step[1]] += values[run.offset[0] + i * run.step[0]];
        }
      });
      std::ranges::copy(sums, result.values<T>().begin());
    });
    return result;
  }

  Operand multiply(const Operand& left, const Operand& right, const Labels& needed) {
    Labels batch, rows, depth, columns;
    for (const int label : merged({left.labels, right.labels})) {
      if (has(left.labels, label) && has(right.labels, label)) {
        (has(needed, label) ? batch : depth).push_back(label);
      } else if (has(needed, label)) {
        (has(left.labels, label) ? rows : columns).push_back(label);
      }
    }
    const Tensor a = arranged(left, merged({batch, rows, depth})), b = arranged(right, merged({batch, depth, columns}));
    const Labels labels = merged({batch, rows, columns});
    Tensor product = call_.temporary(a.type(), shape_of(labels));
    const ProductSize size{count_of(batch), count_of(rows), count_of(depth), count_of(columns)};
    if (a.type() == ElementType::float32 && size.is_worth_packing()) {
      multiply_packed(call_.kernels(), size, a.values<float>().data(), b.values<float>().data(),
                      product.values<float>().data());
    } else {
      visit_working_type(a.type(), [&]<class T>() {
        multiply_plainly(size, a.values<T>().data(), b.values<T>().data(), product.values<T>().data());
      });
    }
    if (is_floating(a.type())) call_.resources().work.floating += size.batch * size.rows * size.depth * size.columns;
    return {product, labels};
  }

  Call& call_;
  Equation equation_;
  std::map<int, std::int64_t> lengths_;
};

Operator einsum(Setup& setup) {
  return [equation = setup.required<std::string>("equation")](Call& call) {
    std::vector<std::size_t> ranks(call.input_count());
    for (std::size_t i = 0; i < ranks.size(); ++i) ranks[i] = call.input(i).rank();
    call.set_output(Contraction(call, parse_equation(equation, ranks)).result());
  };
}

constexpr OpEntry kEinsumOps[] = {{"Einsum", einsum}};

}  // namespace

std::span<const OpEntry> einsum_ops() { return kEinsumOps; }

}  // namespace qfuse::runtime
