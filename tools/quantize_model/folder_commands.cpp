// The main job, compare and bench, for a model's folder.
#include <fmt/format.h>

#include "commands.h"
#include "interruption.h"
#include "job_steps.h"

namespace qfuse::cli {
namespace {

FolderCompareOptions compare_options(const Arguments& arguments) {
  return {{.run = arguments.run,
           .progress = progress_for(arguments),
           .layer_samples = arguments.compare.layer_samples,
           .damage_samples = arguments.compare.damage_samples}};
}

void write_job_page(const Arguments& arguments, const Folder& source, const FolderResult& result) {
  FolderComparison comparison =
      compare(source, {&result.folder, 1}, *open_samples(arguments, source), compare_options(arguments)).at(0);
  comparison.warnings = result.report.warnings;
  comparison.warnings.emplace_back(kCalibratedOnThese);
  write_html(arguments.quantize.html, reports_of(comparison));
}

}  // namespace

ExitStatus quantize_folder_command(const Arguments& arguments) {
  const QuantizeArguments& own = arguments.quantize;
  for (const auto& [name, is_given] : {std::pair{"--plan", !own.plan.empty()},
                                       {"--save-plan", !own.plan_output.empty()},
                                       {"--stats", !own.statistics.empty()}}) {
    if (is_given) throw InputError(fmt::format("{}: it takes one graph's file, and not a folder", name));
  }
  const Folder source = open_folder(arguments, arguments.model);
  FolderSaveOptions save{arguments.save, arguments.suffix};
  source.check_destination(arguments.output, save);
  if (!own.html.empty()) check_output_beside_folders(arguments, own.html, {arguments.output, own.config});
  const FolderResult result = arguments.data.empty()
                                  ? quantize(source, job_options(arguments))
                                  : quantize(source, *open_samples(arguments, source), job_options(arguments));
  if (!own.html.empty()) write_job_page(arguments, source, result);
  with_orderly_interruption(progress_for(arguments), [&](const Progress& progress) {
    save.progress = progress;
    result.folder.save(arguments.output, save);
  });
  print(
      FolderOutcome{arguments.output.string(), result.report, arguments.model.string(), arguments.suffix, own.verbose},
      arguments);
  return finish_job(arguments, result.report.warnings, result.report.acceptable);
}

ExitStatus compare_folders_command(const Arguments& arguments) {
  const CompareArguments& own = arguments.compare;
  if (own.thresholds.max_drop) throw InputError("--max-drop: it takes one graph's file, and not a folder");
  const Folder reference = open_folder(arguments, arguments.model);
  std::vector<Folder> candidates;
  candidates.reserve(own.candidates.size());
  for (const std::filesystem::path& place : own.candidates) candidates.push_back(open_folder(arguments, place));
  if (!own.html.empty()) check_output_beside_folders(arguments, own.html, own.candidates);
  FolderCompareOptions options = compare_options(arguments);
  options.suffix = arguments.suffix;

  CompareFoldersOutcome outcome;
  std::vector<CandidateReport> pages;
  ExitStatus status = ExitStatus::done;
  for (const FolderComparison& comparison :
       compare(reference, candidates, *open_samples(arguments, reference), options))
    outcome.candidates.push_back({comparison, shortfalls(comparison, own.thresholds)});
  options.progress = {};  // which clears its line
  print(outcome, arguments);
  for (const auto& [comparison, misses] : outcome.candidates) {
    std::vector<CandidateReport> reports = reports_of(comparison);
    note_bar(reports.at(0), own.thresholds, misses);
    pages.insert(pages.end(), reports.begin(), reports.end());
    for (const Comparison& graph : comparison.graphs) report_problems(graph.candidate.name, graph.warnings, {});
    if (report_problems(comparison.candidate, comparison.warnings, misses)) status = ExitStatus::below_bar;
  }
  if (!own.html.empty()) write_html(own.html, pages);
  return status;
}

GenerationSpeed bench_folder_command(Arguments arguments) {
  if (arguments.profile) throw InputError("--profile: it takes one graph's file, and not a folder");
  const Folder folder = open_folder(arguments, arguments.model);
  arguments.data_options.samples = 1;
  const auto data = arguments.data.empty() ? nullptr : open_samples(arguments, folder);
  return time_generation(folder, data.get(), {arguments.run, arguments.prompt_tokens, arguments.seconds});
}

}  // namespace qfuse::cli
