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

/// Fast effort is one pass, unless a bar was asked for.
bool may_climb(const Trials& trials) { return trials.fit || trials.settings.min_sqnr || trials.settings.max_drop; }

/// Gives every layer and table at least this treatment, but for those that a rule has set.
Remedy remedy_for_all(const Trials& trials, const Recipe& recipe, Treatment least) {
  Remedy remedy{};
  const auto add = [&](const ir::Node& node) {
    const qdq::NodeChoice choice = qdq::choice_for(recipe.choices, node.display_name());
    if (!choice.pinned && choice.treatment < least) remedy.changes.push_back({node.display_name(), node.op(), least});
  };
  const ir::Model& model = trials.source.model;
  for (const qdq::Layer& layer : qdq::find_layers(model.graph())) add(*layer.node);
  ir::for_each_node(model.graph(), [&](const ir::Node& node) {
    if (node.is("LSTM") && recipe.choices.contains(node.display_name())) add(node);
  });
  for (const TableName& name : trials.source.tables) {
    const ir::Value* table = least == Treatment::excluded ? model.find_value(name.value) : nullptr;
    for (const ir::Use& use : table ? table->uses() : std::vector<ir::Use>{}) {
      if (use.node->is("Gather")) add(*use.node);
    }
  }
  return remedy;
}

/// Measures `start`, and then takes as few remedies as hold the bar.
Guarded climb(const Trials& trials, const Recipe& start, std::vector<RelaxedNode> relaxed) {
  const Settings& settings = trials.settings;
  Guarded result{.relaxed_nodes = std::move(relaxed)};
  Trial& first = result.trial = trials.run(start);
  const bool estimates = estimate_must_hold(trials, margin_of(first.verdict, settings));
  if (margin_of(first.verdict, settings) >= 0 && !estimates) return result;
  if (!may_climb(trials)) return result;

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
  std::vector<RelaxedNode> relaxed;
  if (trials.fit) start = with_cheap_remedies(trials, std::move(start), relaxed);
  Guarded result = climb(trials, start, relaxed);
  const Settings& settings = trials.settings;
  if (!may_climb(trials) || settings.has_narrow_weights() || settings.min_integer > 0 ||
      settings.runtime().rounds_every_op())
    return result;
  // Gradients miss some errors, such as those that tip a choice or that drift in a stream. So two last resorts remain.
  const Verdict unguarded = result.unguarded.parts.empty() ? result.trial.verdict : result.unguarded;
  for (const Treatment least : {Treatment::relaxed, Treatment::excluded}) {
    const double margin = margin_of(result.trial.verdict, settings);
    if (margin >= 0) break;
    const Remedies all{.steps = {remedy_for_all(trials, start, least)}};
    if (all.steps[0].changes.empty()) continue;
    list_relaxed(all, 1, {}, relaxed);
    start = with_remedies(std::move(start), all, 1);
    Guarded further = climb(trials, start, relaxed);
    // A model in float that misses the bar all the same is of no use to anyone.
    if (margin_of(further.trial.verdict, settings) <
        (least == Treatment::excluded ? 0 : std::min(margin + policy::kWorthwhileDb, 0.0)))
      continue;
    result = std::move(further);
    result.unguarded = unguarded;
  }
  return result;
}

}  // namespace qfuse::pipeline
