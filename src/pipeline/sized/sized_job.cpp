#include "pipeline/sized/sized_job.h"

#include "io/model_access.h"
#include "io/onnx_file.h"
#include "pipeline/node_rules.h"
#include "pipeline/plan_access.h"
#include "pipeline/sized/channel_bits.h"
#include "pipeline/sized/forms.h"
#include "pipeline/sized/packed_fit.h"
#include "pipeline/steps.h"
#include "pipeline/token_equalization.h"

namespace qfuse::pipeline {
namespace {

constexpr double kMegabyte = 1e6;

double most_bytes(const Settings& settings) {
  return settings.max_size.value_or(INFINITY) * settings.share_of_size * kMegabyte;
}

/// What the job does not decide has 8 bits.
Recipe plain_recipe(const FloatModel& source, const Settings& settings) {
  Recipe recipe{.choices = initial_choices(source, settings)};
  for (const qdq::Layer& layer : qdq::find_layers(source.model.graph())) {
    qdq::NodeChoice& choice = recipe.choices[layer.name()];
    if (settings.has_narrow_weights() && !choice.weights && !choice.pinned) choice.weights = formats::kWidened;
  }
  return recipe;
}

class SizedJob {
 public:
  SizedJob(FloatModel& source, const Settings& settings) : source_(source), settings_(settings) {
    on_model(source.original, [&] {
      plain_ = plain_recipe(source, settings);
      take_stock();
    });
  }

  double size_at_4_bits() const {
    double bytes = 0;
    for (const SizedMatrix& matrix : matrices_) {
      bytes += MatrixForms::bytes_of(
          matrix, {{matrix.by_channel().rows, formats::BlockFormat::compact(4, matrix.block_sizes[0])}});
    }
    return channels_ ? fixed_bytes_ / 2 : fixed_bytes_ + bytes;
  }

  QuantizeResult run(DataSource* data, Precedent* precedent) {
    if (settings_.max_size && bytes_for_weights() < least_bytes_of_weights())
      fail_size(fixed_bytes_ + least_bytes_of_weights());
    if (data) {
      survey_.emplace(source_, settings_, spool_);
      survey_->read(*data, settings_.place(source_.model.graph(), plain_.choices), {});
    }
    if (survey_) on_model(source_.original, [&] { study(*survey_, precedent); });
    const double least = least_bytes_of_weights();
    double bytes = bytes_for_weights();
    // The bytes of names and nodes are estimated, so a file may come out a little too large.
    for (;;) {
      QuantizeResult result = build(source_, settings_, on_model(source_.original, [&] { return attempt(bytes); }));
      const double excess = excess_bytes(result.model, settings_);
      if (excess <= 0) {
        if (precedent && survey_)
          note_decisions(source_, settings_, *survey_, PlanAccess::contents(result.plan).recipe, *precedent);
        return result;
      }
      const double size = most_bytes(settings_) + excess;
      if (bytes <= least) fail_size(size);
      bytes = std::max(bytes - 2 * excess - policy::kRetriedShare * size, least);
    }
  }

 private:
  void take_stock() {
    if (settings_.packs) {
      matrices_ = find_matrices(source_, settings_, plain_);
    } else {
      channels_.emplace(source_, settings_, plain_.choices);
    }
    std::set<std::string> left_out;
    for (const SizedMatrix& matrix : matrices_) {
      for (const ir::Node* node : matrix.readers()) left_out.insert(node->display_name());
    }
    fixed_bytes_ = static_cast<double>(size_without(source_, settings_, plain_, left_out));
  }

  /// What does not depend on the size.
  void study(Survey& survey, Precedent* precedent) {
    if (channels_) return channels_->measure_sensitivity(survey);
    if (settings_.effort == Effort::fast) return;
    matrices_.clear();
    Precedent own;
    equalize_blocks(source_, settings_, survey, plain_, own);
    if (precedent) precedent->inputs.merge(own.inputs);
    take_stock();
  }

  double bytes_for_weights() const {
    if (settings_.max_size) return most_bytes(settings_) - fixed_bytes_;
    return (size_at_4_bits() - fixed_bytes_) * (1 + settings_.growth());
  }

  [[noreturn]] void fail_size(double needed) const {
    fail_input("max-size: {} does not fit in {:.4g} MB; with the fewest bits, it takes {:.4g} MB",
               ModelAccess::name(source_.original), settings_.max_size.value_or(0),
               needed * (1 + policy::kRetriedShare) / settings_.share_of_size / kMegabyte);
  }

  double least_bytes_of_weights() const {
    if (channels_) return least_bytes(channels_->offers());
    double bytes = 0;
    for (const SizedMatrix& matrix : matrices_) bytes += MatrixForms::least_bytes(matrix, settings_);
    return bytes;
  }

  Outcome attempt(double bytes) {
    Recipe recipe = plain_;
    Survey* survey = survey_ ? &*survey_ : nullptr;
    std::size_t resumed = 0;
    if (channels_) {
      channels_->choose(bytes, recipe.choices);
    } else {
      resumed = pack_matrices(source_, settings_, matrices_, bytes, survey, spool_, recipe);
    }
    Outcome outcome = survey ? measured(recipe, *survey) : Outcome{std::move(recipe)};
    outcome.report.resumed_layers = resumed;
    return outcome;
  }

  Outcome measured(const Recipe& recipe, Survey& survey) {
    const std::unique_ptr<calibrate::Fit> fit =
        channels_ ? record_targets(source_, settings_, recipe, survey, spool_) : nullptr;
    const Judge judge(source_, survey, spool_, settings_);
    const SpeedModel speed(source_, settings_, survey);
    const calibrate::ActivationOptions no_activations;
    const Trials trials{source_, settings_, survey, no_activations, fit.get(), judge, speed};
    Outcome outcome = summarize(trials, {trials.run(recipe)}, {});
    outcome.report.integer_share.reset();  // which would be that of our executor's kernels
    return outcome;
  }

  FloatModel& source_;
  const Settings& settings_;
  Recipe plain_;
  std::vector<SizedMatrix> matrices_;
  std::optional<ChannelBits> channels_;  // in place of those
  double fixed_bytes_ = 0;               // all but the matrices; with `channels_`, the whole model at 8 bits
  calibrate::Spool spool_{policy::kSpoolMemory};
  std::optional<Survey> survey_;
};

}  // namespace

QuantizeResult quantize_to_size(FloatModel& source, const Settings& settings, DataSource* data, Precedent* precedent) {
  return SizedJob(source, settings).run(data, precedent);
}

double excess_bytes(const Model& model, const Settings& settings) {
  return static_cast<double>(io::most_saved_size(ModelAccess::stored(model))) - most_bytes(settings);
}

double size_at_4_bits(FloatModel source, const Settings& settings) {
  return SizedJob(source, settings).size_at_4_bits();
}

}  // namespace qfuse::pipeline
