// The private ops of dynamic quantization: an integer product with all its scaling, and the peaks of rows.
#include "core/convert.h"
#include "core/shape.h"
#include "runtime/layer_steps.h"
#include "runtime/ops/chain.h"
#include "runtime/ops/conversion.h"
#include "runtime/ops/operands.h"
#include "runtime/registry.h"
#include "runtime/weight_cache.h"

namespace qfuse::runtime {
namespace {

/// Each row's largest magnitude, or `least` if that is greater, on an axis of length 1. `bounds` is empty, or gets each
/// row's least and greatest value.
Tensor row_peaks(Call& call, const Tensor& input, float least, std::span<Range> bounds = {}) {
  Shape shape = input.shape();
  const std::int64_t length = std::exchange(shape[resolve_axis(-1, shape.size())], 1);
  Tensor result = call.temporary(ElementType::float32, shape);
  const float* values = input.values<float>().data();
  const std::span<float> peaks = result.values<float>();
  call.kernels().parallel_for(std::ssize(peaks), length / 4, [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t row = begin; row < end; ++row) {
      float min = 0, max = 0;
      if (length > 0) call.kernels().vectors().rows.extremes(values + row * length, length, &min, &max);
      peaks[row] = length > 0 ? std::max(std::max(std::abs(min), std::abs(max)), least) : least;
      if (!bounds.empty()) bounds[row] = {min, max};
    }
  });
  return result;
}

struct LeftSide {
  Tensor bytes;
  std::int32_t zero_point;
  std::vector<Tensor> factors;
};

LeftSide quantize_whole(Call& call, const Tensor& input, std::vector<Tensor> factors) {
  Tensor bytes = call.temporary(ElementType::uint8, input.shape());
  const kernels::ByteParams params = quantize_dynamically(call.kernels(), input.values<float>(), bytes.bytes());
  factors.push_back(scalar_tensor(params.scale));
  return {bytes, params.zero_point, std::move(factors)};
}

/// Division keeps the order of a row's values, so the quotients' bounds are known without storing the quotients.
LeftSide quantize_by_row(Call& call, const Tensor& input, float least) {
  const std::int64_t length = input.shape().back(), rows = count_of(input) / length;
  std::vector<Range> bounds(rows);
  const Tensor peaks = row_peaks(call, input, least, bounds);
  const std::span<const float> divisors = peaks.values<float>();
  if (!std::ranges::all_of(divisors, [](float peak) { return peak > 0 && std::isfinite(peak); }))
    return quantize_whole(call, run_link(call, input, {Link::Kind::divide}, &peaks), {peaks});
  Range all{0, 0};
  for (std::int64_t row = 0; row < rows; ++row)
    all = {std::min(all.min, bounds[row].min / divisors[row]), std::max(all.max, bounds[row].max / divisors[row])};
  const kernels::ByteParams params = dynamic_params(all);
  Tensor bytes = call.temporary(ElementType::uint8, input.shape());
  const float* values = input.values<float>().data();
  call.kernels().parallel_for(rows, length / 2, [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t row = begin; row < end; ++row) {
      call.kernels().vectors().rows.quantize_quotients(values + row * length, length, divisors[row], params.scale,
                                                       params.rounding(), bytes.bytes() + row * length);
    }
  });
  return {bytes, params.zero_point, {peaks, scalar_tensor(params.scale)}};
}

/// Its last axis is not empty.
LeftSide left_side(Call& call) {
  const Tensor& input = call.input(scaled::kLeft);
  if (input.type() != ElementType::float32)
    return {input, to_scalar<std::int32_t>(zero_point_operand(call, scaled::kLeftZeroPoint, input))};
  const Tensor* least = call.optional_input(scaled::kLeastPeak);
  return least ? quantize_by_row(call, input, to_scalar<float>(*least)) : quantize_whole(call, input, {});
}

/// The factors of a result, gathered by how they vary. One object serves all calls, and keeps the product of its
/// constants: for a single row, passes over the columns would cost a tenth of the time.
class Factors {
 public:
  /// `own` come first, and then the call's inputs from kFirstFactor up to `end`. Bit i of `constants` is
  /// set if input i is one.
  void gather(const Call& call, std::uint32_t constants, std::span<const Tensor> own, std::size_t end,
              const Shape& result) {
    by_row.clear();
    others.clear();
    const auto has_rows = [&](const Shape& shape) {
      return shape.size() == result.size() && shape.back() == 1 &&
             std::equal(shape.begin(), shape.end() - 1, result.begin());
    };
    const bool was_constant = std::exchange(is_constant_, false);
    bool are_constant = true;
    columns_.clear();
    const auto add = [&](const Tensor& factor, bool is_constant) {
      const std::span<const float> values = factor.values<float>();
      const Shape& shape = factor.shape();
      if (!is_constant && has_rows(shape)) {
        by_row.resize(values.size(), 1.0F);
        std::ranges::transform(by_row, values, by_row.begin(), std::multiplies());
      } else if (shape.size() <= result.size() &&
                 (values.size() == 1 || (std::ssize(values) == result.back() && shape.back() == result.back()))) {
        columns_.push_back(values);
        are_constant = are_constant && is_constant;
      } else {
        others.push_back(factor);
        are_constant = false;
      }
    };
    for (const Tensor& factor : own) add(factor, false);
    for (std::size_t i = scaled::kFirstFactor; i < end; ++i) add(call.input(i), (constants >> i & 1) != 0);
    if (was_constant && are_constant) return void(is_constant_ = true);
    by_column.assign(result.back(), 1.0F);
    for (const std::span<const float> values : columns_) {
      if (values.size() > 1) std::ranges::transform(by_column, values, by_column.begin(), std::multiplies());
      for (std::size_t i = 0; values.size() == 1 && i < by_column.size(); ++i) by_column[i] *= values[0];
    }
    is_constant_ = are_constant;
  }

  std::vector<float> by_column, by_row;
  std::vector<Tensor> others;

 private:
  std::vector<std::span<const float>> columns_;
  bool is_constant_ = false;
};

class ScaledMatMul {
 public:
  explicit ScaledMatMul(Setup& setup)
      : chain_(setup), filter_(setup.keep({scaled::kWeights, scaled::kWeightZeroPoints}, {scaled::kWeights})) {
    for (std::size_t i = 0; i < 32; ++i) constants_ |= setup.node().constant_input(i) ? 1U << i : 0;
  }

  void operator()(Call& call) {
    const Shape& matrix = call.input(scaled::kWeights).shape();
    Shape shape = product_shape(call.input(scaled::kLeft), matrix.at(0), matrix.at(1));
    const LeftSide left = left_side(call);
    factors_.gather(call, constants_, left.factors, chain_.own_inputs(call), shape);
    const Factors& factors = factors_;
    const Tensor* bias = call.optional_input(scaled::kBias);
    kernels::IntegerEpilogue epilogue{.output = kernels::IntegerEpilogue::Output::floats,
                                      .multipliers = factors.by_column,
                                      .row_factors = factors.by_row};
    if (factors.others.empty()) epilogue.float_bias = bias_operand<float>(call, scaled::kBias, matrix[1]);

    const kernels::ByteParams params{.zero_point = left.zero_point,
                                     .is_signed = left.bytes.type() == ElementType::int8};
    const std::int64_t rows = count_of(left.bytes) / matrix[0];
    const auto multiply = [&](std::span<const Link> links, std::byte* output) {
      epilogue.chain = links;
      convolve(call.kernels(), {.batch = rows}, {left.bytes.bytes(), params},
               *filter_.get(call, call.input(scaled::kWeights).byte_size(), rows, [&] { return pack(call); }), epilogue,
               output);
    };
    call.resources().work.integer += count_of(left.bytes) * matrix[1];
    if (factors.others.empty()) return chain_.run(call, std::move(shape), multiply);

    Tensor result = call.temporary(ElementType::float32, std::move(shape));
    multiply({}, result.bytes());
    for (const Tensor& factor : factors.others) result = run_link(call, result, {Link::Kind::multiply}, &factor);
    chain_.run_after(call, bias ? run_link(call, result, {Link::Kind::add}, bias) : result);
  }

 private:
  static kernels::IntegerFilter pack(Call& call) {
    const Tensor& weights = call.input(scaled::kWeights);
    const std::int64_t depth = weights.shape()[0], columns = weights.shape()[1];
    const auto zero_points = weight_zero_points(call, scaled::kWeightZeroPoints, weights, columns);
    return kernels::pack_filter(call.kernels().isa(), {.outputs = columns, .inputs = depth},
                                {weights.bytes(), weights.type() == ElementType::int8, {1, columns, 0}, zero_points});
  }

  ProductChain chain_;
  Packed<kernels::IntegerFilter> filter_;
  Factors factors_;
  std::uint32_t constants_ = 0;
};

void row_peaks_op(Call& call) { call.set_output(row_peaks(call, call.input(0), -INFINITY)); }

/// Gives Q(x / divisors) and the divisors, of which each row has one: Max(its greatest, its least * `stretch`,
/// `least`).
Operator round_rows(Setup& setup) {
  const kernels::ByteParams params{.scale = setup.real("scale", 1),
                                   .zero_point = static_cast<std::int32_t>(setup.integer("zero_point", 0))};
  return [params, stretch = setup.real("stretch", -1), least = setup.real("least", 0)](Call& call) {
    const float* const values = call.floats(0).data();
    Shape shape = call.input(0).shape();
    std::byte* const bytes = call.output(ElementType::uint8, shape).bytes();
    const std::int64_t length = std::exchange(shape[resolve_axis(-1, shape.size())], 1);
    const std::span<float> divisors = call.output(ElementType::float32, std::move(shape), 1).values<float>();
    if (length == 0) return void(std::ranges::fill(divisors, least));
    const kernels::RowKernels& rows = call.kernels().vectors().rows;
    call.kernels().parallel_for(std::ssize(divisors), length, [&](std::int64_t begin, std::int64_t end) {
      for (std::int64_t row = begin; row < end; ++row) {
        float min = 0, max = 0;
        rows.extremes(values + row * length, length, &min, &max);
        divisors[row] = std::max(std::max(max, min * stretch), least);
        rows.quantize_quotients(values + row * length, length, divisors[row], params.scale, params.rounding(),
                                bytes + row * length);
      }
    });
  };
}

constexpr OpEntry kScaledMatmulOps[] = {{"RoundRows", round_rows, kPrivate, 2},
                                        {"RowPeaks", stateless<row_peaks_op>, kPrivate},
                                        {"ScaledMatMul", create<ScaledMatMul>, kPrivate}};

}  // namespace

std::span<const OpEntry> scaled_matmul_ops() { return kScaledMatmulOps; }

}  // namespace qfuse::runtime
