#include "pipeline/guard/guard.h"

#include "pipeline/assembly.h"
#include "pipeline/guard/search.h"

namespace qfuse::pipeline {
namespace {

bool has_view(const Survey& survey, metrics::Part::View view) {
  return std::ranges::count(survey.parts(), view, &metrics::Part::view) > 0;
}

Recipe with_remedies(Recipe recipe, const Remedies& remedies, std::size_t count) {
  for (const Remedy& remedy : std::span(remedies.steps).first(count)) remedy.apply(recipe.choices);
  return recipe;
}

/// Those that are worth their small cost before anything is measured.
Recipe with_cheap_remedies(const Trials& trials, Recipe start, std::vector<RelaxedNode>& relaxed) {
  const qdq::Placement placement = trials.settings.place(trials.source.model.graph(), start.choices);
  const Recipe recipe = trials.with_ranges(start, placement);
  const Remedies remedies = find_remedies(
      {trials.settings, placement, recipe, trials.survey.observations(), {}, trials.source.has_attention}, true);
  const bool predicts_tokens = has_view(trials.survey, metrics::Part::View::divergence);
  const std::size_t count = count_worthwhile(remedies, comfortable_db(trials.source, trials.settings),
                                             predicts_tokens ? policy::kCheapTimeForTokens : policy::kCheapTime);
  list_relaxed(remedies, count, {}, relaxed);
  return with_remedies(std::move(start), remedies, count);
}

/// By how many dB a model is above the bar.
double margin_of(const Verdict& verdict, const Settings& settings) {
  if (!verdict.drop || !settings.max_drop || *verdict.drop <= *settings.max_drop) return verdict.margin_db;
  const double left = std::clamp(*settings.max_drop / *verdict.drop, policy::kLeastErrorLeft, policy::kMostErrorLeft);
  return std::min(verdict.margin_db, 20 * std::log10(left));
}

/// The estimate is too coarse with attention, for narrow weights, and for centred logits, which have a bar of their
/// own.
bool estimate_must_hold(const Trials& trials, double measured_margin) {
  return trials.fit && measured_margin < policy::kNearBarDb && !trials.source.has_attention &&
         !trials.settings.has_narrow_weights() && !has_view(trials.survey, metrics::Part::View::centred);
}

}  // namespace

Recipe Trials::with_ranges(Recipe recipe, const qdq::Placement& placement) const {
  survey.complete(placement);
  recipe.activations = plan_activations(source.model.graph(), placement, survey.observations(), activation_options);
  return recipe;
}

Trial Trials::run(const Recipe& recipe) const {
  const qdq::Placement placement = settings.place(source.model.graph(), recipe.choices);
  Trial trial{with_ranges(recipe, placement)};
  Assembly assembly(source, settings, trial.recipe);
  if (fit) {
    std::map<std::string, calibrate::Fit::Request> requests;
    for (const qdq::Layer& layer : placement.layers)
      requests[layer.name()] = {settings.weight_format(layer, recipe.choices), layer.treatment};
    ir::Model model = survey.as_run(assembly.model);
    const auto show_progress = [&](std::size_t done) {
      if (settings.progress) settings.progress("Fitting weights", done, requests.size());
    };
    for (auto& [name, fitted] : fit->run(model, requests, show_progress)) {
      trial.recipe.weights.emplace(name, std::move(fitted.plan));
      trial.weight_noise.emplace(name, std::move(fitted.noise));
    }
  }
  assembly.insert_weights(trial.recipe.weights);
  trial.verdict = judge(assembly.model);
  return trial;
}

double comfortable_db(const FloatModel& source, const Settings& settings) {
  return settings.bar_db() + (source.has_attention ? policy::kComfortWithAttentionDb : policy::kComfortDb);
}

Guarded guard(const Trials& trials, Recipe start) {
  const Settings& settings = trials.settings;
  Guarded result;
  if (trials.fit) start = with_cheap_remedies(trials, std::move(start), result.relaxed_nodes);
  Trial& first = result.trial = trials.run(start);
  const bool estimates = estimate_must_hold(trials, margin_of(first.verdict, settings));
  if (margin_of(first.verdict, settings) >= 0 && !estimates) return result;
  if (!trials.fit && !settings.min_sqnr && !settings.max_drop) return result;  // fast effort is one pass

  const qdq::Placement placement = settings.place(trials.source.model.graph(), start.choices);
  if (!trials.fit) trials.survey.measure_sensitivity(placement);
  const Remedies remedies = find_remedies({settings, placement, first.recipe, trials.survey.observations(),
                                           first.weight_noise, trials.source.has_attention},
                                          false);
  const auto margin_after = [&](std::size_t steps, const Verdict& verdict) {
    const double estimated = estimated_db(remedies, steps) + policy::kAbsorbedDb - settings.bar_db();
    return estimates ? std::min(margin_of(verdict, settings), estimated) : margin_of(verdict, settings);
  };
  const double margin = margin_after(0, first.verdict);
  if (margin >= 0) return result;

  result.unguarded = first.verdict;
  std::map<std::size_t, Trial> tried;
  tried.emplace(0, std::move(first));
  const int most_trials = settings.effort == Effort::best ? policy::kThoroughTrials : policy::kTrials;
  const std::size_t count = search_remedies(remedies, margin, most_trials, [&](std::size_t steps) {
    return margin_after(steps, (tried[steps] = trials.run(with_remedies(start, remedies, steps))).verdict);
  });
  result.trial = std::move(tried.at(count));
  list_relaxed(remedies, count, result.trial.verdict.margin_db - result.unguarded.margin_db, result.relaxed_nodes);
  return result;
}

}  // namespace qfuse::pipeline
