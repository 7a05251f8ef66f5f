// Matrix products, in float and on integers.
#include "core/allocation_cap.h"
#include "core/convert.h"
#include "core/memory.h"
#include "core/shape.h"
#include "core/strided.h"
#include "kernels/unpacked.h"
#include "runtime/ops/chain.h"
#include "runtime/ops/conversion.h"
#include "runtime/ops/movement.h"
#include "runtime/ops/operands.h"
#include "runtime/registry.h"
#include "runtime/weight_cache.h"

namespace qfuse::runtime {
namespace {

using Output = kernels::IntegerEpilogue::Output;

/// A product of two stacks of matrices, by NumPy's rules.
struct Problem {
  Tensor left;  // not transposed
  std::int64_t rows, depth, columns;
  kernels::WeightStrides right_strides;
  Shape right_stack;
  std::int64_t right_matrices;
  Shape output;
  std::vector<std::pair<std::int64_t, std::int64_t>> pairs;  // which two matrices give each one of the output

  kernels::FilterShape filter() const { return {.outputs = columns, .inputs = depth}; }
  std::int64_t multiply_adds() const { return std::ssize(pairs) * rows * depth * columns; }

  /// Whether one call of a kernel gives the whole output, whose last axis is its columns.
  bool is_one_matrix() const {
    return right_matrices == 1 && multiply_adds() > 0 && !output.empty() && output.back() == columns;
  }
};

Problem describe(const Tensor& left, const Shape& right, bool right_transposed) {
  const auto mismatch = [&] {
    fail_input("the shapes {} and {} cannot be multiplied", shape_text(left.shape()), shape_text(right));
  };
  if (left.rank() == 0 || right.empty()) mismatch();
  Shape a = left.rank() == 1 ? Shape{1, left.shape()[0]} : left.shape(),
        b = right.size() == 1 ? Shape{right[0], 1} : right;
  if (right_transposed) std::swap(b[0], b[1]);
  Problem problem{.left = left, .rows = a.end()[-2], .depth = a.back(), .columns = b.back()};
  if (b.end()[-2] != problem.depth) mismatch();
  problem.right_strides =
      right_transposed ? kernels::WeightStrides{problem.depth, 1, 0} : kernels::WeightStrides{1, problem.columns, 0};
  a.resize(a.size() - 2);
  b.resize(b.size() - 2);
  problem.right_stack = b;
  problem.right_matrices = element_count(b);
  const Shape stack = problem.output = broadcast_shape(a, b);
  if (left.rank() > 1) problem.output.push_back(problem.rows);
  if (right.size() > 1) problem.output.push_back(problem.columns);

  if (problem.right_matrices == 1) {
    problem.rows *= element_count(a);
    problem.pairs = {{0, 0}};
    return problem;
  }
  if (element_count(problem.output) == 0) return problem;
  AllocationCap::check(element_count(stack) * sizeof(problem.pairs[0]));
  const Shape strides[] = {broadcast_strides(a, stack), broadcast_strides(b, stack)};
  for_each_run(stack, strides, [&](const Run& run) {
    for (std::int64_t i = 0; i < run.length; ++i)
      problem.pairs.emplace_back(run.offset[0] + i * run.step[0], run.offset[1] + i * run.step[1]);
  });
  return problem;
}

/// Gemm's transA and transB. A MatMul has neither, and takes operands of any rank.
class Orientation {
 public:
  explicit Orientation(Setup& setup) : is_gemm_(setup.node().op().ends_with("Gemm")) {
    left_ = is_gemm_ && setup.flag("transA");
    right_ = is_gemm_ && setup.flag("transB");
  }

  Problem problem(Call& call, const Tensor& right) const {
    const Tensor& left = call.input(0);
    if (is_gemm_ && (left.rank() != 2 || right.rank() != 2)) {
      fail_input("expected two matrices, found the shapes {} and {}", shape_text(left.shape()),
                 shape_text(right.shape()));
    }
    return describe(left_ ? transpose(call, left, {1, 0}) : left, right.shape(), right_);
  }

 private:
  bool is_gemm_, left_, right_;
};

/// output = output * scale + addend * addend_scale, where the addend is broadcast.
void scale_and_add(Call& call, Tensor& output, float scale, const Tensor* addend, float addend_scale) {
  const std::span<float> values = output.values<float>();
  if (scale != 1) std::ranges::transform(values, values.begin(), [=](float value) { return value * scale; });
  if (!addend || addend_scale == 0) return;
  const Tensor spread = expand(call, *addend, output.shape());
  std::ranges::transform(values, spread.values<float>(), values.begin(),
                         [=](float value, float add) { return value + add * addend_scale; });
}

class FloatProduct {
 public:
  explicit FloatProduct(Setup& setup)
      : orientation_(setup),
        alpha_(setup.real("alpha", 1)),
        beta_(setup.real("beta", 1)),
        chain_(setup),
        filters_(setup.keep({1}, {1})) {}

  void operator()(Call& call) {
    const float* right = call.floats(1).data();
    const Problem problem = orientation_.problem(call, call.input(1));
    call.resources().work.floating += problem.multiply_adds();
    const Tensor* addend = call.optional_input(2);
    kernels::FloatEpilogue epilogue;
    if (addend && problem.multiply_adds() > 0 && addend->shape() == Shape{problem.columns} && alpha_ == 1 && beta_ == 1)
      epilogue.bias = std::exchange(addend, nullptr)->values<float>();
    const bool is_unpacked = problem.multiply_adds() > 0 && problem.right_matrices == 1 &&
                             filters_.lacks_room(call, call.input(1).byte_size(), problem.rows);
    if (problem.is_one_matrix() && !is_unpacked && !addend && alpha_ == 1) {
      return chain_.run(call, problem.output, [&](std::span<const Link> links, std::byte* output) {
        epilogue.chain = links;
        multiply(call, problem, epilogue, reinterpret_cast<float*>(output));
      });
    }
    Tensor result = call.temporary(ElementType::float32, problem.output);
    float* out = result.values<float>().data();
    if (problem.multiply_adds() == 0) {
      std::ranges::fill(result.values<float>(), 0.0F);
    } else if (is_unpacked) {
      multiply_unpacked(call.kernels(), problem.rows, problem.left.values<float>().data(), problem.filter(), right,
                        problem.right_strides, epilogue.bias, out);
      release_pages(call.input(1));
    } else {
      multiply(call, problem, epilogue, out);
    }
    scale_and_add(call, result, alpha_, addend, beta_);
    chain_.run_after(call, result);
  }

 private:
  void multiply(Call& call, const Problem& problem, const kernels::FloatEpilogue& epilogue, float* out) {
    const float* right = call.floats(1).data();
    const auto filters = filters_.get(call, call.input(1).byte_size(), problem.rows, [&] {
      std::vector<kernels::FloatFilter> packed(problem.right_matrices);
      for (std::int64_t i = 0; i < problem.right_matrices; ++i) {
        packed[i] = pack_filter(call.kernels().isa(), problem.filter(), right + i * problem.depth * problem.columns,
                                problem.right_strides);
      }
      release_pages(call.input(1));
      return packed;
    });
    for (std::int64_t i = 0; i < std::ssize(problem.pairs); ++i) {
      const auto [left, filter] = problem.pairs[i];
      const float* rows = problem.left.values<float>().data() + left * problem.rows * problem.depth;
      convolve(call.kernels(), {.batch = problem.rows}, rows, (*filters)[filter], epilogue,
               out + i * problem.rows * problem.columns);
    }
  }

  Orientation orientation_;
  float alpha_, beta_;
  ProductChain chain_;
  Packed<std::vector<kernels::FloatFilter>> filters_;
};

/// The parameters of an operand. Each list has one value, or one for every row on the left or column on the right.
struct LineParams {
  std::vector<float> scales;
  std::vector<std::int32_t> zero_points;
  bool is_signed;

  /// `lines` is the operand's shape, with 1 for the axis that is summed over. A vector has the shape `vector_as`.
  LineParams(Call& call, OperandAt at, const Shape& lines, const Shape& vector_as) {
    const auto spread = [&](const Tensor& given) {
      if (given.size() == 1) return given;
      if (given.rank() == 1 && count_of(given) != element_count(vector_as))
        fail_input("expected 1 or {} scales and zero points, found {}", element_count(vector_as), given.size());
      const Tensor all = expand(call, given.rank() == 1 ? given.reshaped(vector_as) : given, lines);
      return all.reshaped({count_of(all)});
    };
    const Tensor& values = call.input(at.values);
    zero_points = to_vector<std::int32_t>(spread(zero_point_operand(call, at.zero_point, values)));
    scales = at.scale == ir::kAbsent ? std::vector{1.0F}
                                     : byte_params(spread(call.input(at.scale)), nullptr, values.type()).scales;
    is_signed = values.type() == ElementType::int8;
  }

  bool is_uniform() const { return scales.size() == 1 && zero_points.size() == 1; }
};

/// The entries of a list in LineParams that belong to part `index`, of `size` lines.
template <class T>
std::span<const T> part_of(const std::vector<T>& values, std::int64_t index, std::int64_t size) {
  return values.size() == 1 ? std::span(values) : std::span(values).subspan(index * size, size);
}

/// Without an output scale the result is float, or int32 if the operands have no scales.
class IntegerProduct {
 public:
  IntegerProduct(Setup& setup, ir::LayerOperands at)
      : orientation_(setup),
        at_(at),
        alpha_(setup.real("alpha", 1)),
        chain_(setup),
        filters_(setup.keep({at.weight.values, at.weight.zero_point}, {at.weight.values})) {}

  void operator()(Call& call) {
    const Problem problem = orientation_.problem(call, call.input(at_.weight.values));
    if (problem.depth == 0 && element_count(problem.output) > 0)
      fail_unsupported("an integer product over an empty axis is not supported");
    call.resources().work.integer += problem.multiply_adds();
    if (call.optional_input(at_.output.scale))
      return multiply(call, problem, {Output::bytes},
                      byte_output(call, problem.output, at_.output.scale, problem.left.type()));
    if (at_.input.scale == ir::kAbsent)
      return multiply(call, problem, {Output::sums}, {call.output(ElementType::int32, problem.output).bytes()});

    const Tensor* addend = call.optional_input(at_.float_bias);
    kernels::IntegerEpilogue epilogue{Output::floats};
    if (addend && addend->shape() == Shape{problem.columns})
      epilogue.float_bias = std::exchange(addend, nullptr)->values<float>();
    const Tensor* zero_point = call.optional_input(at_.input.zero_point);
    if (problem.is_one_matrix() && !addend && (!zero_point || zero_point->size() == 1)) {
      return chain_.run(call, problem.output, [&](std::span<const Link> links, std::byte* output) {
        epilogue.chain = links;
        multiply(call, problem, epilogue, {output});
      });
    }
    Tensor result = call.temporary(ElementType::float32, problem.output);
    multiply(call, problem, epilogue, {result.bytes()});
    scale_and_add(call, result, 1, addend, 1);
    chain_.run_after(call, result);
  }

 private:
  /// `given` has the kind of output and what only floats take.
  void multiply(Call& call, const Problem& problem, const kernels::IntegerEpilogue& given,
                const kernels::ByteOutput& output) {
    if (problem.multiply_adds() == 0) return;
    const Output kind = given.output;
    Shape rows = problem.left.shape(), columns = problem.right_stack;
    rows.back() = 1;
    columns.insert(columns.end(), {1, problem.columns});
    const LineParams left(call, at_.input, rows, {rows.size() > 1 ? rows.end()[-2] : 1, 1});
    const LineParams right(call, at_.weight, columns, {problem.columns});
    const auto filters = filters_.get(call, call.input(at_.weight.values).byte_size(), problem.rows,
                                      [&] { return pack(call, problem, right); });
    const Tensor bias_row = integer_bias(call, problem.columns);
    const auto bias = bias_row.values<std::int32_t>();

    // The kernel takes rows that share their zero point, and unless it gives floats, their scale too.
    const bool scales_rows = kind == Output::floats && left.scales.size() > 1 && left.zero_points.size() == 1;
    const std::int64_t together = left.is_uniform() || scales_rows ? problem.rows : 1;
    std::int64_t done = 0;
    for (const auto& [matrix, filter] : problem.pairs) {
      const std::span<const float> right_scales = part_of(right.scales, filter, problem.columns);
      const QuantParams weight{.scales = {right_scales.begin(), right_scales.end()}};
      for (std::int64_t row = matrix * problem.rows; row < (matrix + 1) * problem.rows; row += together) {
        const kernels::ByteParams params{scales_rows ? 1 : part_of(left.scales, row, 1)[0],
                                         part_of(left.zero_points, row, 1)[0], left.is_signed};
        convolve(call.kernels(), {.batch = together}, {problem.left.bytes() + row * problem.depth, params},
                 (*filters)[filter],
                 {kind, bias, multipliers(alpha_ * params.scale, weight, output.params.scale), output.params.rounding(),
                  scales_rows ? part_of(left.scales, matrix, problem.rows) : std::span<const float>(), given.float_bias,
                  given.chain},
                 output.values + done * problem.columns * (kind == Output::bytes ? 1 : 4));
        done += together;
      }
    }
  }

  /// A value for each column, or no values.
  Tensor integer_bias(const Call& call, std::int64_t columns) const {
    const Tensor* bias = call.optional_input(at_.integer_bias);
    if (!bias) return no_bias_;
    if (bias->size() == 1) return vector_tensor(std::vector(columns, bias->values<std::int32_t>()[0]));
    if (bias->rank() == 2 && bias->shape()[0] > 1) fail_unsupported("its bias differs from row to row");
    if (std::ssize(*bias) != columns) fail_input("expected a bias of {} values, found {}", columns, bias->size());
    return *bias;
  }

  std::vector<kernels::IntegerFilter> pack(Call& call, const Problem& problem, const LineParams& right) const {
    std::vector<kernels::IntegerFilter> packed(problem.right_matrices);
    for (std::int64_t i = 0; i < problem.right_matrices; ++i) {
      const std::byte* values = call.input(at_.weight.values).bytes() + i * problem.depth * problem.columns;
      packed[i] = kernels::pack_filter(
          call.kernels().isa(), problem.filter(),
          {values, right.is_signed, problem.right_strides, part_of(right.zero_points, i, problem.columns)});
    }
    return packed;
  }

  Orientation orientation_;
  ir::LayerOperands at_;
  float alpha_;
  ProductChain chain_;
  Tensor no_bias_{ElementType::int32, {0}};
  Packed<std::vector<kernels::IntegerFilter>> filters_;
};

Operator dynamic_quantize_matmul(Setup& setup) {
  ir::LayerOperands at = traits_of(setup.node())->positions();
  at.input = {0, 5};  // the input's scale and zero point follow the node's own five inputs
  return [product = IntegerProduct(setup, at)](Call& call) mutable {
    Tensor left[3];
    Call quantize(call.resources(), call.inputs(), left);
    dynamic_quantize_linear(quantize);
    const Tensor* inputs[] = {&left[0], &call.input(1), &call.input(2), call.optional_input(3), call.optional_input(4),
                              &left[1], &left[2]};
    call.set_output(result_of(product, call.resources(), inputs));
  };
}

Operator integer_product(Setup& setup) { return IntegerProduct(setup, traits_of(setup.node())->positions()); }

constexpr OpEntry kMatmulOps[] = {
    {"Gemm", create<FloatProduct>},
    {"MatMul", create<FloatProduct>},
    {"MatMulInteger", integer_product},
    {"DynamicQuantizeMatMul", dynamic_quantize_matmul, ir::kMicrosoft},
    {"QLinearMatMul", integer_product},
    {"QGemm", integer_product, ir::kMicrosoft},
    {"MatMulIntegerToFloat", integer_product, ir::kMicrosoft},
};

}  // namespace

std::span<const OpEntry> matmul_ops() { return kMatmulOps; }

}  // namespace qfuse::runtime
