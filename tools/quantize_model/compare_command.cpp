#include <fmt/format.h>

#include "commands.h"
#include "common_options.h"
#include "job_steps.h"

namespace qfuse::cli {
namespace {

/// CLI11's own Range lets a NaN through.
CLI::Validator within(double low, double high) {
  const auto check = [=](const std::string& word) {
    double value = 0;
    const bool fits = CLI::detail::lexical_cast(word, value) && value >= low && value <= high;
    return fits ? "" : fmt::format("expected a number from {} to {}, found {:?}", low, high, word);
  };
  return {check, ""};
}

void add_thresholds(CLI::App& app, Thresholds& thresholds) {
  add_option(app, "--min-sqnr", thresholds.min_sqnr_db, "DB", "Exit with 3 if an output has less")
      ->check(within(-1000, 1000));
  add_option(app, "--min-agreement", thresholds.min_top1_agreement, "PERCENT", "The same for top-1 agreement")
      ->check(within(0, 100));
  add_option(app, "--max-drop", thresholds.max_drop, "POINTS", "Exit with 3 if top-1 accuracy falls by more")
      ->check(within(0, 100));
  app.add_flag("--forbid-saturation", thresholds.forbid_saturation, "Exit with 3 if it can saturate without VNNI");
}

void write_page(const CompareArguments& arguments, const std::vector<Model>& models, const CompareOutcome& outcome) {
  std::vector<CandidateReport> reports;
  for (std::size_t i = 0; i < models.size(); ++i) {
    const auto& [comparison, misses] = outcome.candidates[i];
    note_bar(reports.emplace_back(CandidateReport{comparison, float_products(models[i])}), arguments.thresholds,
             misses);
  }
  write_html(arguments.html, reports);
}

}  // namespace

void add_compare(CLI::App& app, Arguments& arguments) {
  constexpr double kMostSamples = 1e9;
  CompareArguments& own = arguments.compare;
  app.description("Says how much a quantized model has lost, in which layers, and what to do about it.");
  add_model(app, "FLOAT", arguments.model, "The reference: a file, a folder, or hf://OWNER/NAME");
  add_option(app, "QUANTIZED", own.candidates, "...", "One or more models to judge, from any tool")->required();
  add_common(app, arguments);
  add_labels(app, arguments);
  add_option(app, "--html", own.html, "FILE", "Also write the result as a page");
  add_option(app, "--layer-samples", own.layer_samples, "N",
             fmt::format("Samples for the layers; 0 skips them. Default: {}", own.layer_samples))
      ->check(within(0, kMostSamples));
  add_option(app, "--damage-samples", own.damage_samples, "N", "Of those, how many to trace to the outputs")
      ->check(within(1, kMostSamples));
  add_option(app, "--suffix", arguments.suffix, "TEXT", "For folders: what the quantized graphs' names add")
      ->group("Advanced");
  add_thresholds(app, own.thresholds);
}

ExitStatus compare_command(const Arguments& arguments) {
  const CompareArguments& own = arguments.compare;
  const Model reference = Model::load(arguments.model);
  std::vector<Model> candidates;
  std::ranges::transform(own.candidates, std::back_inserter(candidates), Model::load);
  if (!own.html.empty()) check_output(arguments, own.html, own.candidates);
  CompareOptions options{.run = arguments.run, .progress = progress_for(arguments)};
  options.layer_samples = own.layer_samples;
  options.damage_samples = own.damage_samples;

  const auto data = open_samples(arguments, reference);
  options.labels = labels_for(arguments, reference);
  if (own.thresholds.max_drop && options.labels.empty()) throw InputError("--max-drop needs --labels");

  CompareOutcome outcome;
  for (const Comparison& comparison : compare(reference, candidates, *data, options))
    outcome.candidates.push_back({comparison, shortfalls(comparison, own.thresholds)});
  print(outcome, arguments);
  if (!own.html.empty()) write_page(own, candidates, outcome);
  ExitStatus status = ExitStatus::done;
  for (const auto& [comparison, misses] : outcome.candidates) {
    if (report_problems(comparison.candidate.name, comparison.warnings, misses)) status = ExitStatus::below_bar;
  }
  return status;
}

}  // namespace qfuse::cli
