#include "pipeline/pipeline.h"

#include "calibrate/equalize/norms.h"
#include "io/model_access.h"
#include "pipeline/equalization.h"
#include "pipeline/node_rules.h"
#include "pipeline/sized/sized_job.h"
#include "pipeline/speed.h"
#include "pipeline/steps.h"
#include "pipeline/token_equalization.h"

namespace qfuse::pipeline {
namespace {

/// Place, survey, equalize, fit, guard.
Outcome decide(FloatModel& source, Settings settings, DataSource& data, Precedent* precedent) {
  calibrate::Spool samples(policy::kSampleMemory), spool(policy::kSpoolMemory);
  Survey survey(source, settings, samples);
  Draft draft = on_model(source.original, [&] { return Draft(source, settings, survey.parts()); });
  survey.read(data, draft.placement, draft.watches(survey.scene()));
  if (settings.effort != Effort::fast && !survey.has_time_for(policy::kLeastRunsForFit)) settings.effort = Effort::fast;
  return on_model(source.original, [&] {
    Recipe recipe = first_recipe(source, settings, draft, survey);
    Judge judge(source, survey, samples, settings);
    SpeedModel speed(source, settings, survey);
    Trials trials{source, settings, survey, draft.activation_options, nullptr, judge, speed};
    Guarded guarded{.trial = {std::move(recipe)}};
    guard_other_weights(trials, guarded);
    speed.relax_slower_regions(guarded.trial.recipe.choices);
    Equalization equalization(source, settings, survey, speed);
    Precedent own;
    equalization.apply(draft, guarded.trial.recipe, own);

    std::unique_ptr<calibrate::Fit> fit;
    for (int round = 1;; ++round) {
      if (!fit) fit = record_targets(source, settings, guarded.trial.recipe, survey, spool);
      trials.fit = fit.get();
      guard(trials, guarded);
      if (round == policy::kMostRounds) break;
      // A round starts with gradients and a recording, which take about as long as two more trials.
      if (trials.in_time(3) < 3) break;
      // What the guard has left on integers may no longer pay.
      const bool relaxed = speed.relax_slower_regions(guarded.trial.recipe.choices);
      const bool rescaled = equalization.drop_idle_regions(guarded.trial.recipe);
      if (!rescaled && !relaxed) break;
      if (rescaled) fit.reset();
    }
    // One bad sample among the few of a quick check can condemn a sound model.
    if (settings.effort == Effort::fast && is_failing(guarded.trial.verdict, settings) &&
        judge.take_more_samples(survey, samples))
      guarded.trial = trials.run(guarded.trial.recipe.without_numbers());
    if (precedent) {
      precedent->inputs.merge(own.inputs);
      note_decisions(source, settings, survey, guarded.trial.recipe, *precedent);
    }
    return summarize(trials, std::move(guarded), draft.warnings);
  });
}

}  // namespace

QuantizeResult quantize_with_data(const Model& model, const Settings& given, DataSource& data, Precedent* precedent) {
  const Settings settings = given.for_model(model);
  FloatModel source = prepared(model, settings);
  if (settings.is_sized()) return quantize_to_size(source, settings, &data, precedent);
  Outcome outcome = decide(source, settings, data, precedent);
  return build(source, settings, std::move(outcome));
}

std::optional<QuantizeResult> quantize_like(const Model& model, const Settings& given, const Precedent& precedent) {
  if (precedent.layers.empty()) return std::nullopt;
  const Settings settings = given.for_model(model);
  FloatModel source = prepared(model, settings);
  Recipe recipe{.quick_forms = settings.chooses_by_time()};
  const bool follows = on_model(model, [&] {
    recipe.choices = drafted_choices(source, settings);
    equalize_tokens_like(precedent, source, settings, recipe);
    return follow_layers(source, precedent, recipe) &&
           settings.place(source.model.graph(), recipe.choices).groups.empty();
  });
  return follows ? std::optional(build(source, settings, {std::move(recipe)})) : std::nullopt;
}

QuantizeResult quantize_without_data(const Model& model, const Settings& given) {
  const Settings settings = given.for_model(model);
  FloatModel source = prepared(model, settings);
  if (settings.is_sized()) return quantize_to_size(source, settings, nullptr, nullptr);
  Recipe recipe;
  on_model(model, [&] {
    recipe.choices = initial_choices(source, settings);
    if (settings.mode != Mode::dynamic || settings.effort == Effort::fast) return;
    const ir::Graph& graph = source.model.graph();
    recipe.equalization = calibrate::equalize_after_norms(graph, settings.place(graph, recipe.choices));
    apply_equalization(source, recipe);
  });
  return build(source, settings, {std::move(recipe)});
}

double size_at_4_bits(const Model& model, const Settings& given) {
  const Settings settings = given.for_model(model);
  return size_at_4_bits(prepared(model, settings), settings);
}

}  // namespace qfuse::pipeline
