#include "calibrate/fit/fit_layer.h"

#include <numeric>

#include "calibrate/block_scales.h"
#include "calibrate/fit/gptq.h"
#include "core/convert.h"

namespace qfuse::calibrate {
namespace {

/// A few of a transformer's tokens carry huge values, and errors to match, which its norms then scale away. They must
/// not decide the fit for all the others. Returns each patch's weight, or nothing if no such patches stand out.
std::vector<float> token_weights(const Matrix& residuals) {
  constexpr float kOutlier = 4;  // times the median squared error
  std::vector<float> errors(residuals.columns());
  for (std::int64_t channel = 0; channel < residuals.rows(); ++channel) {
    for (std::size_t i = 0; i < errors.size(); ++i) errors[i] += residuals[channel][i] * residuals[channel][i];
  }
  const double total = std::reduce(errors.begin(), errors.end(), 0.0);
  if (!std::isfinite(total)) return {};
  std::vector<float> sorted = errors;
  const auto median = sorted.begin() + std::ssize(sorted) / 2;
  std::ranges::nth_element(sorted, median);
  const float limit = kOutlier * *median;
  if (limit == 0 || total < 0.5 * limit * static_cast<double>(errors.size())) return {};
  for (float& error : errors) error = error > limit ? limit / error : 1;
  return errors;
}

std::vector<double> weighted_means(const Matrix& matrix, std::span<const float> importance) {
  std::vector<double> means(matrix.rows());
  const double total = std::reduce(importance.begin(), importance.end(), 0.0);
  for (std::int64_t i = 0; i < matrix.rows(); ++i)
    means[i] = dot(importance.data(), matrix[i], matrix.columns()) / total;
  return means;
}

/// Takes the means off the rows, weighs the columns if they have `importance`, and returns the rows' mean squares after
/// that.
std::vector<float> centre(const kernels::Context& context, Matrix& matrix, std::span<const double> means,
                          std::vector<float> importance) {
  for (float& each : importance) each = std::sqrt(each);
  std::vector<float> powers(matrix.rows());
  context.parallel_for(matrix.rows(), matrix.columns(), [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t i = begin; i < end; ++i) {
      const std::span<float> row = matrix.row(i);
      const auto mean = static_cast<float>(means[i]);
      for (float& value : row) value -= mean;
      if (!importance.empty()) std::ranges::transform(row, importance, row.begin(), std::multiplies());
      powers[i] = dot(row.data(), row.data(), matrix.columns()) / static_cast<float>(row.size());
    }
  });
  return powers;
}

/// Far beyond real activations, and small enough that no sum of squares overflows.
bool is_moderate(std::span<const float> powers) {
  return std::ranges::all_of(powers, [](float power) { return power < 1e24F; });
}

/// Whether the first errors are the greater, beyond chance. Each patch has one vote, so that no outlier decides.
bool does_harm(const Matrix& errors, const Matrix& others) {
  std::vector<double> own(errors.columns()), other(errors.columns());
  for (std::int64_t channel = 0; channel < errors.rows(); ++channel) {
    for (std::size_t i = 0; i < own.size(); ++i) {
      own[i] += errors[channel][i] * errors[channel][i];
      other[i] += others[channel][i] * others[channel][i];
    }
  }
  double votes = 0, squares = 0;
  for (std::size_t i = 0; i < own.size(); ++i) {
    const double vote = own[i] + other[i] > 0 ? (own[i] - other[i]) / (own[i] + other[i]) : 0;
    votes += vote;
    squares += vote * vote;
  }
  return votes > std::sqrt(squares);
}

class Fitter {
 public:
  Fitter(const qdq::Layer& layer, Patches& patches, Patches& checks, formats::WeightFormat format, Care care)
      : layer_(layer),
        patches_(patches),
        checks_(checks),
        format_(format),
        care_(care),
        filters_(layer),
        channels_(layer.layout.channels),
        length_(static_cast<std::int64_t>(layer.weight().size()) / channels_),
        bias_(layer.bias ? to_vector<float>(*layer.bias_values()) : std::vector<float>(channels_)),
        noise_(channels_) {}

  std::optional<FittedLayer> run(kernels::Context& context) && {
    for_each_group(context, [&](kernels::Context& own, std::int64_t group) { take_off_float_layer(own, group); });
    if (!take_off_means(context)) return std::nullopt;
    if (format_.block_size > 0) {
      blocks_ = encode_blocks(context, layer_.weight(), layer_.layout.axis, format_.block_format(), importances());
    } else {
      params_ = weight_grid(context, layer_, filters_, format_, importances());
      integers_ = Tensor(ElementType::float32, {channels_, length_});
    }
    nearest_misses_ = checks_.outputs;
    for_each_group(context, [&](kernels::Context& own, std::int64_t group) { fit_group(own, group); });
    if (does_harm(checks_.outputs, nearest_misses_)) return std::nullopt;
    qdq::LayerPlan plan;
    if (blocks_) {
      plan.weight = *blocks_;
    } else {
      plan.weight = qdq::QuantizedConstant{converted(filters_.restored(integers_), format_.type), params_};
    }
    if (layer_.can_have_bias()) plan.bias = vector_tensor(bias_);
    return FittedLayer{std::move(plan), std::move(noise_)};
  }

 private:
  void for_each_group(kernels::Context& context, FunctionRef<void(kernels::Context&, std::int64_t)> work) const {
    if (layer_.groups() == 1) return work(context, 0);
    context.parallel_for(layer_.groups(), length_ * patches_.inputs.columns(),
                         [&](std::int64_t begin, std::int64_t end) {
                           kernels::Context own(context.isa());
                           for (std::int64_t group = begin; group < end; ++group) work(own, group);
                         });
  }

  MatrixView weights_of(std::int64_t group) const {
    const std::int64_t count = channels_ / layer_.groups();
    return {&filters_.rows().values<float>()[group * count * length_], count, length_};
  }

  MatrixView inputs_of(std::int64_t group) const { return patches_.inputs.view().row_block(group * length_, length_); }

  /// Leaves in the outputs what the float weights and bias miss.
  void take_off_float_layer(kernels::Context& context, std::int64_t group) {
    const MatrixView weights = weights_of(group);
    add_product(context, weights, inputs_of(group), -1, patches_.outputs, group * weights.rows);
    context.parallel_for(weights.rows, length_ + patches_.outputs.columns(), [&](std::int64_t begin, std::int64_t end) {
      for (std::int64_t i = begin; i < end; ++i) {
        const std::int64_t channel = group * weights.rows + i;
        const float *const row = weights.row_block(i, 1).data, bias = bias_[channel];
        for (float& output : patches_.outputs.row(channel)) output -= bias;
        patches_.output_means[channel] -= std::transform_reduce(
            row, row + length_, &patches_.input_means[group * length_], static_cast<double>(bias));
      }
    });
  }

  /// The bias takes up the means. Those of a few pixels are mostly chance, so it takes less of them.
  bool take_off_means(const kernels::Context& context) {
    const std::vector<float> importance = layer_.is_matrix() ? token_weights(patches_.outputs) : std::vector<float>{};
    if (!importance.empty()) {
      patches_.input_means = weighted_means(patches_.inputs, importance);
      patches_.output_means = weighted_means(patches_.outputs, importance);
    }
    const double share = layer_.can_have_bias() ? patches_.pixels / (patches_.pixels + 2) : 0;
    for (std::vector<double>* means : {&patches_.input_means, &patches_.output_means}) {
      for (double& mean : *means) mean *= share;
    }
    input_powers_ = centre(context, patches_.inputs, patches_.input_means, importance);
    return is_moderate(input_powers_) &&
           is_moderate(centre(context, patches_.outputs, patches_.output_means, importance));
  }

  /// An input that was quiet in these patches may not always be, so none counts as nothing.
  std::vector<float> importances() const {
    std::vector<float> result = input_powers_;
    for (auto group = result.begin(); group != result.end(); group += length_) {
      const float floor = std::reduce(group, group + length_) / static_cast<float>(length_) * 0.1F;
      for (float& importance : std::span(group, length_)) importance = floor > 0 ? importance + floor : 1;
    }
    return result;
  }

  Grid grid_of(std::int64_t first, std::int64_t count) const {
    if (blocks_) return calibrate::grid_of(*blocks_, first, count);
    Grid grid{Matrix(1, count), Matrix(1, count), Matrix(1, count), length_,
              format_.obeys_pair_rule() && filters_.paired_length() > 1};
    for (std::int64_t i = 0; i < count; ++i) {
      grid.step[0][i] = params_.scale(first + i);
      grid.low[0][i] = static_cast<float>(format_.limits().min - params_.zero_point(first + i));
      grid.high[0][i] = static_cast<float>(format_.limits().max - params_.zero_point(first + i));
    }
    return grid;
  }

  void fit_group(kernels::Context& context, std::int64_t group) {
    const std::int64_t count = channels_ / layer_.groups(), first = group * count;
    RoundingProblem problem{.patches = inputs_of(group),
                            .weights = weights_of(group),
                            .residuals = count == channels_ ? std::move(patches_.outputs)
                                                            : Matrix(patches_.outputs.view().row_block(first, count)),
                            .grid = grid_of(first, count),
                            .thorough = care_ == Care::thorough,
                            .free_steps = params_.scales.size() > 1};
    // Taps repeat the same channels, so short stretches lose little, and their correlations are better known.
    constexpr std::int64_t kStretchOfTaps = 576, kQuickStretchOfTaps = 288, kQuickStretch = 768;
    if (care_ == Care::close && has_several_taps(layer_)) problem.longest_stretch = kStretchOfTaps;
    if (care_ == Care::quick) problem.longest_stretch = has_several_taps(layer_) ? kQuickStretchOfTaps : kQuickStretch;
    problem.grid.number = &format_.number();
    const Rounded rounded = gptq(context, std::move(problem));
    Matrix fitted(count, length_), nearest(count, length_);
    const auto store = [&](std::int64_t i) {
      const std::int64_t channel = first + i;
      if (params_.scales.size() > 1) params_.scales[channel] = rounded.step[0][i];
      const double mean =
          store_row(channel, rounded.integers[i], &patches_.input_means[group * length_], fitted[i], nearest[i]);
      for (float& miss : nearest_misses_.row(channel)) miss -= bias_[channel];
      bias_[channel] += static_cast<float>(patches_.output_means[channel] - mean);
      for (float& miss : checks_.outputs.row(channel)) miss -= bias_[channel];
      noise_[channel] = rounded.noise[i];
    };
    context.parallel_for(count, 4 * length_, [&](std::int64_t begin, std::int64_t end) {
      for (std::int64_t i = begin; i < end; ++i) store(i);
    });
    if (checks_.inputs.columns() == 0) return;
    const MatrixView inputs = checks_.inputs.view().row_block(group * length_, length_);
    add_product(context, fitted.view(), inputs, -1, checks_.outputs, first);
    add_product(context, nearest.view(), inputs, -1, nearest_misses_, first);
  }

  /// Returns what the row's change makes of the inputs' means. `fitted` gets the real weights, and `nearest` those that
  /// rounding alone would give.
  double store_row(std::int64_t channel, const float* integers, const double* means, float* fitted, float* nearest) {
    float* const row = blocks_ ? nullptr : &integers_.values<float>()[channel * length_];
    const float* const weights = &filters_.rows().values<float>()[channel * length_];
    constexpr float kFar = 1 << 20;
    const auto round = format_.number().nearest;
    double mean = 0;
    formats::BlockParams params =
        blocks_ ? formats::BlockParams{} : formats::BlockParams{params_.scale(channel), params_.zero_point(channel)};
    for (std::int64_t k = 0; k < length_; ++k) {
      if (blocks_ && k % format_.block_size == 0) params = blocks_->params(channel, k / format_.block_size);
      const float code = integers[k] + static_cast<float>(params.zero_point);
      if (blocks_) {
        blocks_->set_code(channel, k, static_cast<std::int32_t>(code));
      } else {
        row[k] = code;
      }
      fitted[k] = integers[k] * params.scale;
      nearest[k] = params.scale > 0 ? round(weights[k] / params.scale, -kFar, kFar) * params.scale : 0;
      mean += (static_cast<double>(integers[k]) * params.scale - weights[k]) * means[k];
    }
    return mean;
  }

  const qdq::Layer& layer_;
  Patches& patches_;
  Patches& checks_;        // its outputs become what the fitted layer misses
  Matrix nearest_misses_;  // the same for weights that are rounded to nearest
  formats::WeightFormat format_;
  Care care_;
  Filters filters_;
  std::int64_t channels_;
  std::int64_t length_;
  std::vector<float> bias_;
  Tensor integers_;
  std::vector<double> noise_;

  std::vector<float> input_powers_;
  QuantParams params_;
  std::optional<formats::BlockedWeight> blocks_;  // in place of params_ and integers_
};

}  // namespace

std::optional<FittedLayer> fit_layer(kernels::Context& context, const qdq::Layer& layer, Patches& patches,
                                     Patches& checks, formats::WeightFormat format, Care care) {
  if (patches.inputs.columns() == 0) return std::nullopt;
  return Fitter(layer, patches, checks, format, care).run(context);
}

}  // namespace qfuse::calibrate
