#include "pipeline/samples/variants.h"

#include <numeric>

#include "core/convert.h"
#include "core/shape.h"
#include "core/strided.h"
#include "pipeline/guard/policy.h"

namespace qfuse::pipeline {
namespace {

bool has_float_values(const Tensor& tensor) { return tensor.type() == ElementType::float32 && tensor.size() > 0; }

double quantile_of(std::vector<double> values, double share) {
  std::ranges::sort(values);
  return values[static_cast<std::size_t>(std::lround(share * static_cast<double>(values.size() - 1)))];
}

bool looks_like_picture(const Shape& shape) {
  constexpr std::int64_t kLeastSide = 8;
  const auto counts_colours = [](std::int64_t length) { return length == 1 || length == 3; };
  const auto sides = std::ranges::count_if(shape, [](std::int64_t length) { return length >= kLeastSide; });
  return shape.size() >= 4 && sides >= 2 && (counts_colours(shape[1]) || counts_colours(shape.back()));
}

/// Whether an input holds amplitudes, as a waveform or a spectrum does, whose level is up to whoever records them.
/// Pixels have a ceiling, logarithms have no true zero, and features that were normalized have one level.
bool is_signal(const SampleStore::Samples& samples, std::size_t input) {
  constexpr std::size_t kFewestValues = 64;
  constexpr double kAtCeiling = 1.05, kVaried = 1.5, kCentred = 0.25, kSmooth = 0.5;
  std::vector<double> peaks, levels, offsets, smoothness;
  for (const StoredSample* sample : samples) {
    const Tensor tensor = sample->inputs[input].get();
    if (!has_float_values(tensor) || looks_like_picture(tensor.shape())) return false;
    const std::span<const float> values = tensor.values<float>();
    const double squares = std::inner_product(values.begin(), values.end(), values.begin(), 0.0);
    if (values.size() < kFewestValues || !(squares > 0 && std::isfinite(squares))) continue;
    const auto count = static_cast<double>(values.size());
    const auto [low, high] = std::ranges::minmax(values);
    peaks.push_back(std::max(-low, high));
    levels.push_back(std::sqrt(squares / count));
    offsets.push_back(low >= 0 ? 0 : std::abs(std::reduce(values.begin(), values.end(), 0.0)) / count / levels.back());
    const bool is_waveform = low < 0 && std::cmp_equal(std::ranges::max(tensor.shape()), values.size());
    smoothness.push_back(
        is_waveform ? std::inner_product(values.begin() + 1, values.end(), values.begin(), 0.0) / squares : 0);
  }
  if (peaks.empty() || quantile_of(offsets, 0.5) > kCentred) return false;
  if (peaks.size() >= policy::kFewestSamples && quantile_of(peaks, 0.9) < kAtCeiling * quantile_of(peaks, 0.5))
    return false;
  return quantile_of(levels, 0.9) > kVaried * quantile_of(levels, 0.1) || quantile_of(smoothness, 0.5) > kSmooth;
}

/// The mean magnitude of each element of a tensor, over some runs.
struct Profile {
  void add(const Tensor& tensor) {
    if (runs++ == 0) shape = tensor.shape();
    is_steady = is_steady && has_float_values(tensor) && tensor.shape() == shape;
    if (!is_steady) return;
    sums.resize(tensor.size());
    std::ranges::transform(sums, tensor.values<float>(), sums.begin(),
                           [](double sum, float value) { return sum + std::abs(value); });
  }

  /// The units of a state each have their own size, which shows on both sides. Data may also start it at zero always.
  bool may_come_from(const Profile& output) const {
    constexpr double kUnlike = 0.3;
    if (!is_steady || !output.is_steady || shape != output.shape) return false;
    const double mean = std::reduce(sums.begin(), sums.end()) / static_cast<double>(sums.size());
    double spread = 0, distance = 0;
    for (std::size_t i = 0; i < sums.size(); ++i) {
      spread += std::pow(sums[i] - mean, 2);
      distance += std::pow(sums[i] - output.sums[i], 2);
    }
    return mean == 0 || distance < kUnlike * spread;
  }

  std::size_t runs = 0;
  Shape shape;
  bool is_steady = true;
  std::vector<double> sums;
};

/// The first input and the first output are taken to be what the model is for.
std::vector<StateLoop> find_loops(const ir::Model& model, const calibrate::Engine& engine,
                                  const SampleStore::Samples& samples) {
  constexpr std::size_t kRuns = 16;
  std::vector<Profile> inputs(model.graph().inputs().size()), outputs(model.graph().outputs().size());
  std::optional<runtime::Executor> executor;
  for (const StoredSample* sample : spread_of(samples, kRuns)) {
    std::vector<Tensor> given = get_all(sample->inputs);
    given.resize(inputs.size());
    if (given.empty() || outputs.size() < 2 || std::none_of(given.begin() + 1, given.end(), has_float_values))
      return {};
    if (!executor) executor.emplace(model, runtime::ExecutorOptions{engine.isa, engine.threads});
    const std::vector<Tensor> results = executor->run(given);
    for (std::size_t i = 0; i < inputs.size(); ++i) inputs[i].add(given[i]);
    for (std::size_t i = 0; i < outputs.size(); ++i) outputs[i].add(results[i]);
  }
  std::vector<StateLoop> loops;
  for (std::size_t input = 1; input < inputs.size(); ++input) {
    for (std::size_t output = 1; output < outputs.size(); ++output) {
      if (std::ranges::count(loops, output, &StateLoop::output) > 0 || !inputs[input].may_come_from(outputs[output]))
        continue;
      loops.push_back({input, output});
      break;
    }
  }
  return loops;
}

/// The only axis after the batch whose length is free. A picture has two.
std::optional<std::size_t> length_axis_of(const ir::Value& input) {
  std::vector<std::size_t> free;
  for (std::size_t axis = 1; input.type.shape && axis < input.type.shape->size(); ++axis) {
    if (!(*input.type.shape)[axis].size) free.push_back(axis);
  }
  return free.size() == 1 ? std::optional(free[0]) : std::nullopt;
}

Tensor repeated_along(const Tensor& tensor, std::size_t axis, std::int64_t times) {
  Shape shape = tensor.shape(), strides = strides_of(shape), longer = shape;
  shape.insert(shape.begin() + static_cast<std::ptrdiff_t>(axis), times);
  strides.insert(strides.begin() + static_cast<std::ptrdiff_t>(axis), 0);
  Tensor result(tensor.type(), shape);
  copy_strided(tensor, 0, strides, result);
  longer[axis] *= times;
  return result.reshaped(longer);
}

}  // namespace

void feed_back(std::span<const StateLoop> loops, const std::vector<Tensor>& outputs, std::vector<Tensor>& inputs) {
  for (const auto [input, output] : loops) {
    if (!outputs.empty() && outputs[output].shape() == inputs[input].shape()) inputs[input] = outputs[output];
  }
}

std::string description_of(Condition condition) {
  switch (condition) {
    case Condition::streamed: return "with its own state fed back";
    case Condition::louder: return text("on inputs {} dB louder", policy::kLouderDb);
    case Condition::quieter: return text("on inputs {} dB quieter", policy::kQuieterDb);
    case Condition::longer: return text("on inputs {} times as long", policy::kLonger);
    case Condition::given: break;
  }
  return "";
}

Variants::Variants(const ir::Model& executable, const calibrate::Engine& engine, const SampleStore::Samples& samples,
                   bool may_lengthen)
    : input_count_(executable.graph().inputs().size()), loops_(find_loops(executable, engine, samples)) {
  for (std::size_t input = 0; input < input_count_; ++input) {
    if (std::ranges::count(loops_, input, &StateLoop::input) > 0) continue;
    if (is_signal(samples, input)) signals_.push_back(input);
    const std::optional<std::size_t> axis = length_axis_of(*executable.graph().inputs()[input]);
    if (axis && may_lengthen && loops_.empty()) lengths_[input] = *axis;
  }
}

std::vector<Condition> Variants::conditions() const {
  std::vector<Condition> conditions;
  if (!loops_.empty()) conditions.push_back(Condition::streamed);
  if (!signals_.empty()) conditions.insert(conditions.end(), {Condition::louder, Condition::quieter});
  if (!lengths_.empty()) conditions.push_back(Condition::longer);
  return conditions;
}

std::vector<Tensor> Variants::inputs_for(Condition condition, const StoredSample& sample) const {
  std::vector<Tensor> inputs = get_all(sample.inputs);
  inputs.resize(input_count_);
  if (condition == Condition::longer) {
    for (const auto& [input, axis] : lengths_) inputs[input] = repeated_along(inputs[input], axis, policy::kLonger);
  } else if (condition != Condition::streamed) {
    const auto gain = static_cast<float>(
        std::pow(10, (condition == Condition::louder ? policy::kLouderDb : -policy::kQuieterDb) / 20));
    for (const std::size_t input : signals_) {
      inputs[input] = inputs[input].clone();
      for (float& value : inputs[input].values<float>()) value *= gain;
    }
  }
  return inputs;
}

}  // namespace qfuse::pipeline
