#include "core/element_type.h"
#include "pipeline/assembly.h"
#include "pipeline/steps.h"
#include "pipeline/warnings.h"

namespace qfuse::pipeline {

Outcome summarize(const Trials& trials, Guarded guarded, std::vector<std::string> earlier) {
  const Settings& settings = trials.settings;
  const Survey& survey = trials.survey;
  const Judge& judge = trials.judge;
  Trial& trial = guarded.trial;
  QuantizeReport report{.relaxed_nodes = std::move(guarded.relaxed_nodes), .warnings = std::move(earlier)};
  for (RelaxedNode& node : report.relaxed_nodes) {
    node.treatment = trial.recipe.choices.at(node.name).treatment;
    node.weights = trial.recipe.choices.at(node.name).weights;
    node.activations = trial.recipe.choices.at(node.name).activations;
  }
  std::ranges::stable_sort(report.relaxed_nodes, std::greater(), &RelaxedNode::gain_db);
  const Verdict& verdict = trial.verdict;
  report.samples = survey.samples_read();
  report.outputs = verdict.outputs;
  report.parts = verdict.parts;
  report.measured_samples = judge.samples();
  report.held_out_samples = settings.effort != Effort::fast ? judge.held_out_samples() : judge.samples();
  report.drop = verdict.drop;
  report.acceptable = !is_failing(verdict, settings) && !(verdict.drop > settings.max_drop);
  if (std::ranges::all_of(trial.recipe.activations, [](const auto& each) { return is_8_bit(each.second.type); })) {
    report.integer_share = verdict.integer_share;
    report.speedup = trials.speed.speedup(trial.recipe.choices);
  }
  std::ranges::copy(survey.warnings(), std::back_inserter(report.warnings));
  if (verdict.otherwise_decided > 0) {
    const metrics::Decision& decision = survey.decisions()[0];
    report.warnings.push_back(
        text("Output \"{}\" follows from choices such as \"{}\", which come out otherwise in {} of {} samples. "
             "Its error is measured with the float model's choices.",
             decision.output, decision.value, verdict.otherwise_decided, judge.samples()));
  }
  warn_of_measurements(report, settings);
  warn_of_guard_cost(report, guarded.unguarded.parts, guarded.unguarded.integer_share);
  return {std::move(trial.recipe), std::move(report)};
}

}  // namespace qfuse::pipeline
