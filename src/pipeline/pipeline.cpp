#include "pipeline/pipeline.h"

#include "calibrate/equalize/norms.h"
#include "io/model_access.h"
#include "pipeline/equalization.h"
#include "pipeline/node_rules.h"
#include "pipeline/speed.h"
#include "pipeline/steps.h"

namespace qfuse::pipeline {
namespace {

/// Place, survey, equalize, fit, guard.
Outcome decide(FloatModel& source, const Settings& settings, DataSource& data) {
  constexpr std::size_t kSpoolMemory = std::size_t{96} << 20;
  calibrate::Spool spool(kSpoolMemory);
  Survey survey(source, settings, spool);
  Draft draft = on_model(source.original, [&] { return Draft(source, settings, survey.parts()); });
  survey.read(data, draft.placement, draft.watches(survey.scene()));
  return on_model(source.original, [&] {
    Recipe recipe = first_recipe(source, settings, draft, survey);
    const Judge judge(source, survey, spool, settings);
    SpeedModel speed(source, settings, survey);
    Trials trials{source, settings, survey, draft.activation_options, nullptr, judge, speed};
    Guarded guarded{.trial = {std::move(recipe)}};
    guard_other_weights(trials, guarded);
    speed.relax_slower_regions(guarded.trial.recipe.choices);
    Equalization equalization(source, settings, survey, speed);
    equalization.apply(draft, guarded.trial.recipe);

    std::unique_ptr<calibrate::Fit> fit;
    for (int round = 1;; ++round) {
      fit.reset();
      fit = record_targets(source, settings, guarded.trial.recipe, survey, spool);
      trials.fit = fit.get();
      guard(trials, guarded);
      if (round == policy::kMostRounds) break;
      // What the guard has left on integers may no longer pay.
      const bool relaxed = speed.relax_slower_regions(guarded.trial.recipe.choices);
      if (!equalization.drop_idle_regions(guarded.trial.recipe) && !relaxed) break;
    }
    return summarize(trials, std::move(guarded), draft.warnings);
  });
}

}  // namespace

QuantizeResult quantize_with_data(const Model& model, const Settings& settings, DataSource& data) {
  FloatModel source = prepared(model, settings);
  Outcome outcome = decide(source, settings, data);
  return build(source, settings, std::move(outcome));
}

QuantizeResult quantize_without_data(const Model& model, const Settings& settings) {
  FloatModel source = prepared(model, settings);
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

}  // namespace qfuse::pipeline
