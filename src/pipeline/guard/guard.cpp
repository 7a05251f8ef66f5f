#include "pipeline/guard/guard.h"

#include "pipeline/assembly.h"
#include "pipeline/guard/regions.h"
#include "pipeline/guard/search.h"
#include "qdq/other_weights.h"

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
  // They lead to a scale for each token, which a generative model has from the start.
  if (trials.survey.observations().sensitivities.empty()) return start;
  const Recipe recipe = trials.with_ranges(start, placement);
  const Remedies remedies = find_remedies(
      {trials.settings, placement, recipe, trials.survey.observations(), {}, trials.source.has_attention}, true);

  const std::size_t count =
      count_worthwhile(remedies, comfortable_db(trials.source, trials.settings), policy::kCheapTime);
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
bool may_climb(const Settings& settings) {
  return settings.effort != Effort::fast || settings.min_sqnr || settings.max_drop;
}

/// Gives the nodes at least this treatment, but for those that a rule has set.
Remedies remedy_for_all(const std::vector<const ir::Node*>& nodes, const Recipe& recipe, Treatment least, bool halved) {
  Remedy remedy{};
  for (const ir::Node* node : nodes) {
    const qdq::NodeChoice choice = qdq::choice_for(recipe.choices, node->display_name());
    if (!choice.pinned && (choice.treatment < least || (least == Treatment::excluded && choice.halved && !halved)))
      remedy.changes.push_back({.node = node->display_name(), .op = node->op(), .treatment = least, .halved = halved});
  }
  return {.steps = {remedy}};
}

std::vector<const ir::Node*> other_weights_of(const Trials& trials) {
  return trials.settings.folds_weights() ? qdq::nodes_with_other_weights(trials.source.model.graph())
                                         : std::vector<const ir::Node*>{};
}

/// The layers and, if they are to be `excluded`, the readers of tables.
std::vector<const ir::Node*> layers_of(const FloatModel& source, bool excluded) {
  std::vector<const ir::Node*> nodes;
  for (const qdq::Layer& layer : qdq::find_layers(source.model.graph())) nodes.push_back(layer.node);
  for (const TableName& name : source.tables) {
    const ir::Value* table = excluded ? source.model.find_value(name.value) : nullptr;
    for (const ir::Use& use : table ? table->uses() : std::vector<ir::Use>{}) {
      if (use.node->is("Gather")) nodes.push_back(use.node);
    }
  }
  return nodes;
}

/// Only the user's own limits keep a job from its last resorts.
bool has_last_resorts(const Settings& settings) {
  return !settings.has_narrow_weights() && settings.min_integer == 0 && !settings.runtime().rounds_every_op();
}

bool is_free_to_relax(const Trials& trials) { return may_climb(trials.settings) && has_last_resorts(trials.settings); }

/// A broken model is of no use in time either, so a job that was cut short may be late to mend it.
bool may_take_last_resort(const Trials& trials, const Verdict& verdict) {
  const Settings& settings = trials.settings;
  if (is_free_to_relax(trials) && trials.in_time(1) > 0) return true;
  return has_last_resorts(settings) && settings.deadline.has_cut() &&
         settings.bar_db() + verdict.margin_db < policy::kLeastDb;
}

/// As a share of the model's time.
double time_for_margin(const TimedPlacement& timed) {
  return std::min(policy::kMostTimeForMargin,
                  policy::kMostGainForMargin * time_added_by(timed.all_regions()) / timed.time());
}

/// Measures `start`, and then takes as few remedies as hold the bar.
Guarded climb(const Trials& trials, const Recipe& start, std::vector<RelaxedNode> relaxed, bool seeks_reserve) {
  const Settings& settings = trials.settings;
  Guarded result{.relaxed_nodes = std::move(relaxed)};
  Trial& first = result.trial = trials.run(start);
  const bool estimates = estimate_must_hold(trials, margin_of(first.verdict, settings));
  const std::optional<targets::Timing> timing = trials.speed.timing();
  // An accelerator rounds in its own way, and so loses a few decibels more than is measured here.
  const bool needs_reserve = settings.runtime().rounds_every_op();
  const bool may_afford = seeks_reserve && timing && trials.fit && !settings.min_sqnr && !trials.source.has_attention;
  double reserve = needs_reserve || may_afford ? policy::kTolerableDb : 0;
  if ((margin_of(first.verdict, settings) >= reserve && !estimates) || !may_climb(settings) || trials.in_time(1) == 0)
    return result;

  const qdq::Placement placement = settings.place(trials.source.model.graph(), start.choices);
  if (!trials.fit || trials.survey.observations().sensitivities.empty()) trials.survey.measure_sensitivity(placement);
  const Remedies remedies = find_remedies({settings, placement, first.recipe, trials.survey.observations(),
                                           first.weight_noise, trials.source.has_attention, timing},
                                          false);
  const auto margin_after = [&](std::size_t steps, const Verdict& verdict, double kept) {
    const double estimated = estimated_db(remedies, steps) + policy::kAbsorbedDb - settings.bar_db();
    return std::min(margin_of(verdict, settings) - kept, estimates ? estimated : INFINITY);
  };
  const double extra_time = overhead_for(remedies, policy::kSpareDb - margin_after(0, first.verdict, reserve)) -
                            overhead_for(remedies, -margin_after(0, first.verdict, 0));
  const double spare_time = timing ? time_for_margin({placement, start.choices, *timing}) : INFINITY;
  if (!needs_reserve && !(extra_time <= spare_time)) reserve = 0;
  const double margin = margin_after(0, first.verdict, reserve);
  if (margin >= 0) return result;

  result.unguarded = first.verdict;
  std::map<std::size_t, Trial> tried;
  tried.emplace(0, std::move(first));
  const int most_trials = settings.effort == Effort::best ? policy::kThoroughTrials : policy::kTrials;
  std::size_t count = search_remedies(
      remedies, margin, static_cast<int>(trials.in_time(most_trials)), [&](std::size_t steps) -> std::optional<double> {
        if (trials.in_time(1) == 0) return std::nullopt;
        return margin_after(steps, (tried[steps] = trials.run(with_remedies(start, remedies, steps))).verdict, reserve);
      });
  // The reserve may have cost more than was estimated. A trial that holds the bar for much less is then the better one.
  for (const auto& [steps, trial] : tried) {
    if (reserve > 0 && margin_after(steps, trial.verdict, 0) >= 0 &&
        overhead_of(remedies, count) - overhead_of(remedies, steps) > spare_time) {
      count = steps;
      break;
    }
  }
  result.trial = std::move(tried.at(count));
  list_relaxed(remedies, count, result.trial.verdict.margin_db - result.unguarded.margin_db, result.relaxed_nodes);
  return result;
}

/// An encoder's error is added to its decoder's, and it runs once for many steps. So above the bar it still takes the
/// remedies that buy much for their time, if a trial bears them out.
void add_reserve_for_decoder(const Trials& trials, Guarded& guarded) {
  const double lacking = policy::kEncoderReserveDb - guarded.trial.verdict.margin_db;
  if (!(lacking > policy::kWorthwhileDb && std::isfinite(lacking))) return;
  const Recipe& recipe = guarded.trial.recipe;
  const qdq::Placement placement = trials.settings.place(trials.source.model.graph(), recipe.choices);
  if (trials.survey.observations().sensitivities.empty()) trials.survey.measure_sensitivity(placement);
  const Remedies remedies =
      find_remedies({trials.settings, placement, recipe, trials.survey.observations(), guarded.trial.weight_noise,
                     trials.source.has_attention, trials.speed.timing()},
                    false);
  std::optional<Trial> trial;
  std::size_t count = 0;
  double gain = 0;
  for (int trials_left = policy::kTrials; trials_left > 0 && lacking - gain > policy::kWorthwhileDb; --trials_left) {
    // The estimate may be off either way.
    const double aim =
        std::max(estimated_db(remedies, count) + lacking - gain, trials.settings.bar_db() + policy::kEncoderReserveDb);
    const std::size_t more = count_worthwhile(remedies, aim, policy::kMostTimeForMargin);
    if (more <= count || trials.in_time(1) == 0) break;
    count = more;
    trial = trials.run(with_remedies(recipe.without_numbers(), remedies, count));
    gain = trial->verdict.margin_db - guarded.trial.verdict.margin_db;
  }
  if (!trial || !(gain >= policy::kWorthwhileDb)) return;
  list_relaxed(remedies, count, gain, guarded.relaxed_nodes);
  guarded.trial = *std::move(trial);
}

}  // namespace

Recipe Trials::with_ranges(Recipe recipe, const qdq::Placement& placement) const {
  survey.complete(placement);
  calibrate::ActivationOptions options = activation_options;
  options.expects_more = survey.samples().has_sparse_results();
  recipe.activations = plan_activations(source.model.graph(), placement, survey.observations(), options);
  return recipe;
}

Trial Trials::run(const Recipe& recipe) const {
  const double start = seconds_now();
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
    for (auto& [name, fitted] : fit->run(model, requests, settings.deadline.part(policy::kFitTime), show_progress)) {
      trial.recipe.weights.emplace(name, std::move(fitted.plan));
      trial.weight_noise.emplace(name, std::move(fitted.noise));
    }
  }
  assembly.insert_weights(trial.recipe.weights);
  trial.verdict = judge(assembly.model);
  seconds = seconds_now() - start;
  return trial;
}

double comfortable_db(const FloatModel& source, const Settings& settings) {
  return settings.bar_db() + (source.has_attention ? policy::kComfortWithAttentionDb : policy::kComfortDb);
}

void guard_other_weights(const Trials& trials, Guarded& guarded) {
  const std::vector<const ir::Node*> nodes = other_weights_of(trials);
  if (nodes.empty() || !is_free_to_relax(trials)) return;
  Recipe& recipe = guarded.trial.recipe;
  for (const Treatment next : {Treatment::relaxed, Treatment::excluded}) {
    const Remedies more = remedy_for_all(nodes, recipe, next, true);
    if (more.steps[0].changes.empty() || trials.in_time(1) == 0) continue;
    const Remedies others = remedy_for_all(layers_of(trials.source, true), recipe, Treatment::excluded, false);
    if (trials.run(with_remedies(recipe, others, 1)).verdict.margin_db >= policy::kOtherWeightsDb) return;
    list_relaxed(more, 1, {}, guarded.relaxed_nodes);
    recipe = with_remedies(std::move(recipe), more, 1);
  }
}

void guard(const Trials& trials, Guarded& guarded) {
  Recipe start = guarded.trial.recipe.without_numbers();
  std::vector<RelaxedNode> relaxed = guarded.relaxed_nodes;
  const bool is_first_round = guarded.trial.verdict.parts.empty();
  if (trials.fit && is_first_round) start = with_cheap_remedies(trials, std::move(start), relaxed);
  Verdict unguarded = guarded.unguarded;
  guarded = climb(trials, start, relaxed, /*seeks_reserve=*/is_first_round);
  if (unguarded.parts.empty()) unguarded = guarded.unguarded.parts.empty() ? guarded.trial.verdict : guarded.unguarded;

  // Gradients miss some errors, such as those that tip a choice or that drift in a stream. So last resorts remain.
  const std::pair<Treatment, bool> resorts[] = {{Treatment::relaxed, false},
                                                {Treatment::excluded, trials.settings.folds_weights()},
                                                {Treatment::excluded, false}};
  for (const auto& [least, halved] : resorts) {
    const double margin = margin_of(guarded.trial.verdict, trials.settings);
    if (margin >= 0 || !may_take_last_resort(trials, guarded.trial.verdict)) break;
    std::vector<const ir::Node*> nodes = layers_of(trials.source, least == Treatment::excluded);
    std::ranges::copy(other_weights_of(trials), std::back_inserter(nodes));
    const Remedies all = remedy_for_all(nodes, start, least, halved);
    if (all.steps[0].changes.empty()) continue;
    list_relaxed(all, 1, {}, relaxed);
    start = with_remedies(std::move(start), all, 1);
    Guarded further = climb(trials, start, relaxed, /*seeks_reserve=*/false);
    // A model in float that misses the bar all the same is of no use to anyone.
    const double needed = least == Treatment::excluded ? 0 : std::min(margin + policy::kWorthwhileDb, 0.0);
    if (margin_of(further.trial.verdict, trials.settings) >= needed) guarded = std::move(further);
  }
  if (is_first_round && trials.settings.feeds_generator && trials.fit && is_free_to_relax(trials))
    add_reserve_for_decoder(trials, guarded);
  guarded.unguarded = std::move(unguarded);
}

}  // namespace qfuse::pipeline
