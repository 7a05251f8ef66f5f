#include "pipeline/pipeline.h"

#include "calibrate/equalize/norms.h"
#include "io/model_access.h"
#include "pipeline/node_rules.h"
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
    const Judge judge(source, survey, spool, settings);  // first, since equalizing may lower the ceiling of a Clip
    recipe = equalize(source, settings, draft, survey, std::move(recipe));
    const auto fit = record_targets(source, settings, recipe, survey, spool);
    const Trials trials{source, settings, survey, draft.activation_options, fit.get(), judge};
    return summarize(trials, guard(trials, std::move(recipe)), draft.warnings);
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
