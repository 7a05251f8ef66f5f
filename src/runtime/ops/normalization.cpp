// Normalizations and softmax, in float32.
#include <cmath>
#include <numeric>

#include "core/shape.h"
#include "core/strided.h"
#include "kernels/elementwise.h"
#include "runtime/ops/movement.h"
#include "runtime/ops/operands.h"
#include "runtime/registry.h"

namespace qfuse::runtime {
namespace {

struct Moments {
  float mean;
  float inverse_deviation;
};

Moments moments_of(std::span<const float> values, float epsilon) {
  const auto count = static_cast<double>(values.size());
  const double mean =
      std::transform_reduce(values.begin(), values.end(), 0.0, std::plus(), [](double value) { return value; }) / count;
  const double squares = std::transform_reduce(values.begin(), values.end(), 0.0, std::plus(),
                                               [mean](double value) { return (value - mean) * (value - mean); });
  return {static_cast<float>(mean), static_cast<float>(1 / std::sqrt(squares / count + epsilon))};
}

/// A vector counts as a batch of one channel.
Shape with_channels(Shape shape) {
  if (shape.size() == 1) shape.push_back(1);
  return shape;
}

std::span<const float> channel_operand(const Call& call, std::size_t index) {
  const Tensor &data = call.input(0), &operand = call.input(index);
  if (data.rank() == 0 || operand.shape() != Shape{with_channels(data.shape())[1]}) {
    fail_input("input {} of shape {} does not match the channels of {}", index, shape_text(operand.shape()),
               shape_text(data.shape()));
  }
  return call.floats(index);
}

/// Normalizes each image plane by `moments(channel, plane)`, then applies the scale and bias in inputs 1 and 2.
void normalize_planes(Call& call, FunctionRef<Moments(std::int64_t, std::span<const float>)> moments) {
  const std::span<const float> input = call.floats(0), scale = channel_operand(call, 1),
                               bias = channel_operand(call, 2);
  float* output = call.output_like(call.input(0)).values<float>().data();
  const Shape shape = with_channels(call.input(0).shape());
  for_each_channel_run(shape, 1, [&](std::int64_t channel, std::int64_t begin, std::int64_t end) {
    const std::span<const float> plane = input.subspan(begin, end - begin);
    const Moments found = moments(channel, plane);
    std::ranges::transform(plane, output + begin,
                           [mean = found.mean, gain = found.inverse_deviation * scale[channel],
                            shift = bias[channel]](float x) { return (x - mean) * gain + shift; });
  });
}

Operator batch_normalization(Setup& setup) {
  if (setup.flag("training_mode")) fail_unsupported("training_mode is not supported");
  setup.ignore("momentum");
  return [epsilon = setup.real("epsilon", 1e-5F)](Call& call) {
    const std::span<const float> mean = channel_operand(call, 3), variance = channel_operand(call, 4);
    normalize_planes(call, [&](std::int64_t channel, std::span<const float>) {
      return Moments{mean[channel], 1 / std::sqrt(variance[channel] + epsilon)};
    });
  };
}

Operator instance_normalization(Setup& setup) {
  return [epsilon = setup.real("epsilon", 1e-5F)](Call& call) {
    normalize_planes(call, [&](std::int64_t, std::span<const float> plane) { return moments_of(plane, epsilon); });
  };
}

/// Scale and bias have a value per channel since opset 21, and one per group before.
Operator group_normalization(Setup& setup) {
  setup.ignore("stash_type");  // the moments are computed in double, which is at least what it asks for
  return [groups = setup.required<std::int64_t>("num_groups"), epsilon = setup.real("epsilon", 1e-5F)](Call& call) {
    const std::span<const float> input = call.floats(0), scale = call.floats(1), bias = call.floats(2);
    const Shape& shape = call.input(0).shape();
    if (shape.size() < 2 || groups < 1 || shape[1] % groups != 0)
      fail_input("the channels of {} do not divide into {} groups", shape_text(shape), groups);
    const std::int64_t count = std::ssize(scale);
    if ((count != shape[1] && count != groups) || bias.size() != scale.size())
      fail_input("expected {} or {} scales and biases, found {} and {}", shape[1], groups, count, bias.size());
    float* output = call.output_like(call.input(0)).values<float>().data();
    if (input.empty()) return;
    const std::size_t sample_size = input.size() / shape[0], group_size = sample_size / groups,
                      run = sample_size / count;
    for (std::size_t group = 0; group < input.size(); group += group_size) {
      const auto [mean, inverse_deviation] = moments_of(input.subspan(group, group_size), epsilon);
      for (std::size_t start = group; start < group + group_size; start += run) {
        const float gain = inverse_deviation * scale[start / run % count], shift = bias[start / run % count];
        for (std::size_t i = start; i < start + run; ++i) output[i] = (input[i] - mean) * gain + shift;
      }
    }
  };
}

Operator local_response_normalization(Setup& setup) {
  const auto size = setup.required<std::int64_t>("size");
  if (size < 1) fail_input("expected a positive size, found {}", size);
  return [size, gain = setup.real("alpha", 1e-4F) / static_cast<float>(size), beta = setup.real("beta", 0.75F),
          bias = setup.real("bias", 1)](Call& call) {
    const std::span<const float> input = call.floats(0);
    const Shape& shape = call.input(0).shape();
    expect_least_rank(shape, 2);
    float* output = call.output_like(call.input(0)).values<float>().data();
    if (input.empty()) return;
    for_each_channel_run(shape, 1, [&](std::int64_t channel, std::int64_t begin, std::int64_t end) {
      std::fill(output + begin, output + end, 0.0F);
      const std::int64_t last = std::min(size / 2, shape[1] - 1 - channel);
      for (std::int64_t offset = -std::min((size - 1) / 2, channel); offset <= last; ++offset) {
        const std::int64_t shift = offset * (end - begin);
        for (std::int64_t i = begin; i < end; ++i) output[i] += input[i + shift] * input[i + shift];
      }
      for (std::int64_t i = begin; i < end; ++i) output[i] = input[i] * std::pow(bias + gain * output[i], -beta);
    });
  };
}

/// Calls `work(row)` for each of the rows, in parallel.
void for_each_row(Call& call, std::int64_t count, std::int64_t length, FunctionRef<void(std::int64_t)> work) {
  call.kernels().parallel_for(length == 0 ? 0 : count, length + 16, [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t row = begin; row < end; ++row) work(row);
  });
}

/// LayerNormalization, or else RMSNormalization, to which the executor's own rewrites may give a bias too.
template <bool Centres>
Operator row_normalization(Setup& setup) {
  setup.ignore("stash_type");  // the moments are summed in float32 over short stretches, and in double across them
  return [given_axis = setup.integer("axis", -1), epsilon = setup.real("epsilon", 1e-5F)](Call& call) {
    const float* input = call.floats(0).data();
    const Shape& shape = call.input(0).shape();
    const std::size_t axis = resolve_axis(given_axis, shape.size());
    const Shape row_shape(shape.begin() + static_cast<std::ptrdiff_t>(axis), shape.end());
    const std::int64_t length = element_count(row_shape);
    const auto spread = [&](const Tensor& operand) {
      return expand(call, operand, operand.rank() > row_shape.size() ? shape : row_shape);
    };
    const Tensor scale = spread(call.input(1)),
                 bias = call.optional_input(2) ? spread(call.input(2)) : Tensor(ElementType::float32, {0});
    const std::span<const float> gains = scale.values<float>(), shifts = bias.values<float>();

    Shape moment_shape = shape;
    std::fill(moment_shape.begin() + static_cast<std::ptrdiff_t>(axis), moment_shape.end(), 1);
    Tensor means = call.temporary(ElementType::float32, moment_shape),
           deviations = call.temporary(ElementType::float32, moment_shape);
    float* output = call.output_like(call.input(0)).values<float>().data();
    for_each_row(call, element_count(moment_shape), length, [&](std::int64_t row) {
      const std::int64_t start = row * length;
      const kernels::NormTerms terms{&gains[start % gains.size()],
                                     shifts.empty() ? nullptr : &shifts[start % shifts.size()], epsilon, Centres};
      const kernels::RowMoments moments =
          call.kernels().vectors().rows.normalize(input + start, length, terms, output + start);
      means.values<float>()[row] = moments.mean;
      deviations.values<float>()[row] = moments.inverse_deviation;
    });
    if (call.output_count() > 1) call.set_output(means, 1);
    if (call.output_count() > 2) call.set_output(deviations, 2);
  };
}

void log_softmax_row(const kernels::VectorKernels& leaves, std::span<const float> x, std::span<float> y) {
  const float greatest = std::ranges::max(x);
  std::ranges::transform(x, y.begin(), [=](float value) { return value - greatest; });
  leaves.map_floats(kernels::FloatFunction::exp, y.data(), y.size(), y.data());
  const float shift = std::log(static_cast<float>(std::accumulate(y.begin(), y.end(), 0.0)));
  std::ranges::transform(x, y.begin(), [=](float value) { return value - greatest - shift; });
}

/// For rows that would fill little of a vector: their exponentials are taken together.
void softmax_of_short_rows(Call& call, const float* x, std::int64_t rows, std::int64_t length, float* y) {
  call.kernels().parallel_for(rows, 4 * length, [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t start = begin * length; start < end * length; start += length) {
      const float greatest = *std::max_element(x + start, x + start + length);
      for (std::int64_t i = start; i < start + length; ++i) y[i] = x[i] - greatest;
    }
    call.kernels().vectors().map_floats(kernels::FloatFunction::exp, y + begin * length, (end - begin) * length,
                                        y + begin * length);
    for (float* row = y + begin * length; row < y + end * length; row += length) {
      const float factor = 1 / std::accumulate(row, row + length, 0.0F);
      for (std::int64_t i = 0; i < length; ++i) row[i] *= factor;
    }
  });
}

template <bool Logarithm>
Operator softmax(Setup& setup) {
  return [given_axis = setup.integer("axis", -1)](Call& call) {
    if (call.floats(0).empty()) return void(call.set_output(call.input(0)));
    const std::size_t rank = call.input(0).rank(), axis = resolve_axis(given_axis, rank);
    Shape swap = all_axes(rank);
    std::swap(swap[axis], swap.back());
    const Tensor rows = axis + 1 == rank ? call.input(0) : transpose(call, call.input(0), swap);
    Tensor result = call.temporary(rows.type(), rows.shape());
    const std::int64_t length = rows.shape().back();
    const kernels::VectorKernels& leaves = call.kernels().vectors();
    const std::int64_t count = count_of(rows) / length;
    const bool is_short = !Logarithm && length <= 4;
    if (is_short)
      softmax_of_short_rows(call, rows.values<float>().data(), count, length, result.values<float>().data());
    for_each_row(call, is_short ? 0 : count, length, [&](std::int64_t row) {
      const std::span<const float> x = rows.values<float>().subspan(row * length, length);
      const std::span<float> y = result.values<float>().subspan(row * length, length);
      if constexpr (Logarithm) {
        log_softmax_row(leaves, x, y);
      } else {
        leaves.rows.softmax(x.data(), length, 1, nullptr, y.data());
      }
    });
    call.set_output(axis + 1 == rank ? result : transpose(call, result, swap));
  };
}

constexpr OpEntry kNormalizationOps[] = {
    {"BatchNormalization", batch_normalization},
    {"GroupNormalization", group_normalization},
    {"InstanceNormalization", instance_normalization},
    {.op = "LayerNormalization", .create = row_normalization<true>, .max_outputs = 3},
    {"LRN", local_response_normalization},
    {"LogSoftmax", softmax<true>},
    {"RMSNormalization", row_normalization<false>},
    {"SimplifiedLayerNormalization", row_normalization<false>},
    {"Softmax", softmax<false>},
};

}  // namespace

std::span<const OpEntry> normalization_ops() { return kNormalizationOps; }

}  // namespace qfuse::runtime
