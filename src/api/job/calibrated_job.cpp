#include "api/job/calibrated_job.h"

#include "api/activation_options.h"
#include "api/job/assembly.h"
#include "api/job/guard.h"
#include "api/job/judge.h"
#include "api/job/node_rules.h"
#include "api/job/survey.h"
#include "api/job/warnings.h"
#include "api/model_access.h"
#include "calibrate/equalize/equalize.h"
#include "calibrate/fit/fit.h"
#include "core/element_type.h"
#include "core/shape.h"
#include "kernels/team.h"

namespace qfuse::job {
namespace {

constexpr std::size_t kSpoolMemory = std::size_t{96} << 20;

struct Trial {
  Recipe recipe;
  WeightNoise weight_noise;
  Verdict verdict;
};

class CalibratedJob {
 public:
  CalibratedJob(FloatModel& source, const Model& original, const Settings& settings)
      : source_(source),
        original_(original),
        settings_(settings),
        spool_(kSpoolMemory),
        survey_(source, settings, spool_) {}

  Outcome run(DataSource& data) && {
    std::optional<calibrate::Equalizer> equalizer;
    qdq::Placement placement;
    on_model(original_, [&] {
      base_.choices = initial_choices(source_, settings_);
      placement = place(base_.choices);
      activation_options_ = activation_options(source_.model, placement, settings_, report_.warnings);
      // Sixteen bits hold channels of any size.
      if (settings_.effort != Effort::fast && is_8_bit(settings_.activation_type()))
        equalizer.emplace(source_.model.graph(), placement, kept_values());
    });
    survey_.read(data, placement, equalizer ? equalizer->watches() : std::vector<calibrate::Watch>{});
    Trial chosen;
    on_model(original_, [&] {
      if (settings_.runtime().static_shapes) take_shapes_from_data();
      exclude_unreached();
      // The reference comes first: equalizing may lower the ceiling of a Clip.
      judge_ = std::make_unique<Judge>(source_.model, original_, survey_, fitted_checks(), spool_, settings_);
      if (settings_.effort != Effort::fast) {
        equalizer ? equalize(*equalizer, placement) : weigh();
        record_targets();
        take_cheap_remedies();
      }
      chosen = guard(attempt(base_.choices));
    });
    return finish(std::move(chosen));
  }

 private:
  qdq::Placement place(const qdq::Choices& choices) const { return settings_.place(source_.model.graph(), choices); }

  /// What is judged, and what the user gave a range, must keep its values.
  std::set<std::string> kept_values() const {
    std::set<std::string> names;
    for (const metrics::Part& part : survey_.parts()) names.insert(part.values.begin(), part.values.end());
    for (const auto& [name, params] : activation_options_.given) names.insert(name);
    return names;
  }

  /// Up to here, accuracy is worth a little time or size. A transformer's error can be 15 dB greater on text that it is
  /// unsure of than on what it was trained on, which is what people calibrate with.
  double comfortable_db() const {
    constexpr double kAboveBar = 14, kAboveBarWithAttention = 35;
    return settings_.bar_db() + (source_.has_attention ? kAboveBarWithAttention : kAboveBar);
  }

  /// Beside the held-out samples.
  std::size_t fitted_checks() const {
    const double least = survey_.samples().held_out().empty() ? 8 : 0;
    const double work = settings_.effort == Effort::fast ? 1e10 : 1e11;
    return static_cast<std::size_t>(std::clamp(survey_.runs_for(work) - 8, least, 128.0));
  }

  void take_shapes_from_data() {
    for (const auto& [name, shapes] : survey_.input_shapes()) {
      if (source_.input_shapes.contains(name)) continue;
      if (shapes.size() > 1) {
        fail_input("{} needs static shapes, and input \"{}\" has both {} and {} in the data. Choose with --input-shape",
                   settings_.runtime().title, name, shape_text(shapes[0]), shape_text(shapes[1]));
      }
      base_.input_shapes[name] = shapes[0];
    }
  }

  void exclude_unreached() {
    if (settings_.mode != Mode::calibrated) return;
    ir::for_each_node(source_.model.graph(), [&](const ir::Node& node) {
      const ir::Values& outputs = node.graph().outputs();
      if (!outputs.empty() && survey_.unreached_subgraphs().contains(outputs[0]->name()))
        base_.choices[node.display_name()] = {Treatment::excluded, {}, "no sample reached its subgraph", true};
    });
  }

  void weigh() {
    survey_.weigh(place(base_.choices), [](const ir::Value&) { return std::nullopt; });
  }

  /// `placement` is the one that the equalizer was made for, and is spent afterwards.
  void equalize(const calibrate::Equalizer& equalizer, const qdq::Placement& placement) {
    survey_.weigh(placement, [&](const ir::Value& value) { return equalizer.trailing_axes_of(value); });

    base_.equalization = equalizer.choose(
        survey_.observations().sensitivities,
        {.scheme_of = [&](const qdq::Product& product) { return settings_.scheme_for(product, base_.choices); },
         .comfortable = damage_at(comfortable_db()),
         .tolerable = damage_at(settings_.bar_db() + 2 * Settings::kSpareDb),
         .may_add_nodes = !settings_.integer_io && settings_.runtime().layout != qdq::Layout::every_op});
    if (base_.equalization.empty()) return;
    std::set<std::string> changed;
    apply_equalization(source_, base_, &changed);
    survey_.forget(changed);
    weigh();
  }

  void record_targets() {
    const qdq::Placement placement = place(base_.choices);
    const ir::Model model = survey_.as_run(source_.model);
    std::vector<qdq::Product> products = qdq::find_products(model.graph());
    std::erase_if(products, [&](const qdq::Product& product) {
      return &product.node->graph() != &model.graph() || source_.is_tied_head(product) ||
             qdq::choice_for(base_.choices, product.name()).treatment == Treatment::excluded;
    });
    const bool thorough = settings_.effort == Effort::best;
    const auto affordable =
        static_cast<std::size_t>((thorough ? 4 : 1) * std::clamp(survey_.runs_for(6e11), 32.0, 1024.0));
    fit_.emplace(spool_, spread_of(survey_.samples().for_fitting(), affordable), survey_.engine(), thorough);
    survey_.complete(placement, fit_->samples(), fit_->record(products));
  }

  Recipe recipe_for(const qdq::Choices& choices, const qdq::Placement& placement) {
    survey_.complete(placement);
    return {base_.equalization,
            choices,
            plan_activations(source_.model.graph(), placement, survey_.observations(), activation_options_),
            {},
            base_.input_shapes};
  }

  void take_cheap_remedies() {
    const qdq::Placement placement = place(base_.choices);
    const Recipe recipe = recipe_for(base_.choices, placement);
    const Remedies remedies =
        find_remedies({settings_, placement, recipe, survey_.observations(), {}, source_.has_attention}, true);
    // A language model's predictions gain little from scales for each token, beyond its few layers with outliers.
    const bool predicts_tokens =
        std::ranges::count(survey_.parts(), metrics::Part::View::divergence, &metrics::Part::view) > 0;
    const std::size_t count = count_worthwhile(remedies, comfortable_db(), predicts_tokens ? 0.02 : 0.04);
    for (const Remedy& remedy : std::span(remedies.steps).first(count)) remedy.apply(base_.choices);
    list_relaxed(remedies, count, {}, report_.relaxed_nodes);
  }

  Trial attempt(const qdq::Choices& choices) {
    const qdq::Placement placement = place(choices);
    Trial trial{recipe_for(choices, placement)};
    Assembly assembly(source_, settings_, trial.recipe);
    if (fit_) {
      std::map<std::string, calibrate::Fit::Request> requests;
      for (const qdq::Product& product : placement.products)
        requests[product.name()] = {settings_.scheme_for(product, choices), product.treatment};
      ir::Model model = survey_.as_run(assembly.model);
      const auto show_progress = [&](std::size_t done) {
        if (settings_.progress) settings_.progress("Fitting weights", done, requests.size());
      };
      for (auto& [name, fitted] : fit_->run(model, requests, show_progress)) {
        trial.recipe.weights.emplace(name, std::move(fitted.plan));
        trial.weight_noise.emplace(name, std::move(fitted.noise));
      }
    }
    assembly.insert_weights(trial.recipe.weights);
    trial.verdict = (*judge_)(assembly.model);
    return trial;
  }

  /// By how many dB a model is above the bar. A score's loss counts as if it grew with the size of the error.
  double margin_of(const Verdict& verdict) const {
    const double margin = verdict.margin_db;
    if (!verdict.drop || !settings_.max_drop || *verdict.drop <= *settings_.max_drop) return margin;
    return std::min(margin, 20 * std::log10(std::clamp(*settings_.max_drop / *verdict.drop, 0.5, 0.9)));
  }

  /// A few dozen samples can miss the inputs on which a detector or segmenter is fragile, whereas the gradients were
  /// taken on the most telling ones. So near the bar, the estimate must hold too. It is too coarse for that with
  /// attention, at 4 bits, and for centred logits, which have a bar of their own.
  bool heeds_estimate(double measured_margin) const {
    constexpr double kNearDb = 5;
    const auto is_centred = [](const metrics::Part& part) { return part.view == metrics::Part::View::centred; };
    return fit_ && measured_margin < kNearDb && !source_.has_attention && settings_.weights != ElementType::int4 &&
           std::ranges::none_of(survey_.parts(), is_centred);
  }

  Trial guard(Trial first) {
    constexpr double kAbsorbedDb = 2;  // by the fit, which the estimate does not know of
    const bool heeds = heeds_estimate(margin_of(first.verdict));
    if (margin_of(first.verdict) >= 0 && !heeds) return first;
    if (!fit_ && !settings_.min_sqnr && !settings_.max_drop) return first;  // fast effort is one pass
    if (!fit_) weigh();
    const qdq::Placement placement = place(base_.choices);
    const Remedies remedies = find_remedies(
        {settings_, placement, first.recipe, survey_.observations(), first.weight_noise, source_.has_attention}, false);
    const auto margin_after = [&](std::size_t steps, const Verdict& verdict) {
      const double estimated = estimated_db(remedies, steps) + kAbsorbedDb - settings_.bar_db();
      return heeds ? std::min(margin_of(verdict), estimated) : margin_of(verdict);
    };
    const double margin = margin_after(0, first.verdict);
    if (margin >= 0) return first;
    std::map<std::size_t, Trial> trials;
    trials.emplace(0, std::move(first));
    const std::size_t count =
        search_remedies(remedies, margin, settings_.effort == Effort::best ? 8 : 4, [&](std::size_t steps) {
          qdq::Choices choices = base_.choices;
          for (const Remedy& remedy : std::span(remedies.steps).first(steps)) remedy.apply(choices);
          return margin_after(steps, (trials[steps] = attempt(choices)).verdict);
        });
    list_relaxed(remedies, count, trials.at(count).verdict.margin_db - trials.at(0).verdict.margin_db,
                 report_.relaxed_nodes);
    unguarded_ = trials.at(0).verdict;
    return std::move(trials.at(count));
  }

  Outcome finish(Trial trial) {
    for (RelaxedNode& node : report_.relaxed_nodes) {
      node.treatment = trial.recipe.choices.at(node.name).treatment;
      node.weights = trial.recipe.choices.at(node.name).weights;
      node.activations = trial.recipe.choices.at(node.name).activations;
    }
    std::ranges::stable_sort(report_.relaxed_nodes, std::greater(), &RelaxedNode::gain_db);
    const Verdict& verdict = trial.verdict;
    const auto is_lacking = [&](const JudgedPart& part) {
      return part.sqnr_db < (settings_.min_sqnr ? part.bar_db : Settings::kLeastDb);
    };
    report_.samples = survey_.samples_read();
    report_.outputs = verdict.outputs;
    report_.parts = verdict.parts;
    report_.measured_samples = judge_->samples();
    report_.held_out_samples = fit_ ? judge_->held_out_samples() : judge_->samples();
    report_.drop = verdict.drop;
    report_.acceptable = std::ranges::none_of(verdict.parts, is_lacking) && !(verdict.drop > settings_.max_drop);
    if (std::ranges::all_of(trial.recipe.activations, [](const auto& each) { return is_8_bit(each.second.type); })) {
      report_.integer_share = verdict.integer_share;
      report_.speedup = judge_->float_milliseconds() / verdict.milliseconds;
    }
    std::ranges::copy(survey_.warnings(), std::back_inserter(report_.warnings));
    for (const std::string& output : verdict.doubtful_outputs) {
      report_.warnings.push_back(
          text("A few samples hold most of the error in output \"{}\", so other data may keep several dB less. "
               "Check it on more, with compare.",
               output));
    }
    if (verdict.otherwise_decided > 0) {
      const metrics::Decision& decision = survey_.decisions()[0];
      report_.warnings.push_back(
          text("Output \"{}\" follows from choices such as \"{}\", which come out otherwise in {} of {} samples. "
               "Its error is measured with the float model's choices.",
               decision.output, decision.value, verdict.otherwise_decided, judge_->samples()));
    }
    const double work = 1 / survey_.runs_for(1);
    // The two times are from different stages of the job, and the machine may have grown busy between them.
    if (seems_slow(report_, settings_, work)) {
      on_model(original_, [&] {
        Assembly assembly(source_, settings_, trial.recipe);
        assembly.insert_weights(trial.recipe.weights);
        report_.speedup = judge_->speedup(source_.model, assembly.model);
      });
    }
    warn_of_measurements(report_, settings_, work);
    warn_of_guard_price(report_, unguarded_.parts, unguarded_.integer_share);
    return {std::move(trial.recipe), std::move(report_)};
  }

  FloatModel& source_;
  const Model& original_;
  const Settings& settings_;
  calibrate::Spool spool_;
  Survey survey_;
  calibrate::ActivationOptions activation_options_;
  Recipe base_;  // what every trial starts from
  std::unique_ptr<Judge> judge_;
  std::optional<calibrate::Fit> fit_;
  Verdict unguarded_;  // of the first trial, if the guard tried others
  QuantizeReport report_;
};

}  // namespace

Outcome calibrate_job(FloatModel& source, const Model& original, DataSource& data, const Settings& settings) {
  Outcome outcome;
  // Thousands of short runs follow. On a busy machine, a parallel region for each would wait a time slice.
  kernels::with_team(settings.run.threads, [&] { outcome = CalibratedJob(source, original, settings).run(data); });
  return outcome;
}

}  // namespace qfuse::job
