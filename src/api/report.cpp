// Judges a comparison, and writes its page.
#include "qfuse/report.h"

#include <absl/strings/str_replace.h>

#include <cmath>
#include <set>

#include "core/error.h"
#include "harness/page.h"
#include "io/files.h"
#include "qfuse/inspect.h"

namespace qfuse {
namespace {

std::string output_verdict(const std::vector<OutputError>& outputs) {
  constexpr double kCloseDb = 20, kRuinedDb = 10;
  double worst = INFINITY;
  for (const OutputError& output : outputs) {
    if (std::isnan(output.sqnr_db)) return "An output could not be measured.";
    worst = std::min(worst, output.sqnr_db);
  }
  if (std::isinf(worst)) return worst > 0 ? "The outputs equal the float model's." : "The outputs are ruined.";
  return text("The outputs are {} ({:.1f} dB).",
              worst >= kCloseDb    ? "close to the float model's"
              : worst >= kRuinedDb ? "damaged"
                                   : "ruined",
              worst);
}

std::string accuracy_verdict(const AccuracyChange& change) {
  if (change.lost == change.gained) return "Top-1 accuracy is unchanged.";
  return text("Top-1 accuracy {} by {:.1f} points, which {}.", change.points < 0 ? "fell" : "rose",
              std::abs(change.points), change.low > 0 || change.high < 0 ? "is beyond chance" : "may be chance");
}

void check_output(const OutputError& output, const Thresholds& thresholds, std::vector<std::string>& misses) {
  if (thresholds.min_sqnr_db && !(output.sqnr_db >= *thresholds.min_sqnr_db)) {
    misses.push_back(text("output \"{}\" has an SQNR of {:.2f} dB, and needs {}", output.name, output.sqnr_db,
                          *thresholds.min_sqnr_db));
  }
  if (thresholds.min_top1_agreement && output.top1_agreement &&
      *output.top1_agreement < *thresholds.min_top1_agreement) {
    misses.push_back(text("output \"{}\" has a top-1 agreement of {:.2f}%, and needs {}%", output.name,
                          *output.top1_agreement, *thresholds.min_top1_agreement));
  }
}

/// A page is passed on, so an absolute path keeps only its file's name, and its folder's where two would be alike.
void hide_folders(std::span<CandidateReport> reports) {
  std::vector<std::string*> names, sentences;
  for (CandidateReport& report : reports) {
    names.insert(names.end(), {&report.comparison.reference.name, &report.comparison.candidate.name});
    for (SampleError& sample : report.comparison.worst_samples) names.push_back(&sample.name);
    if (auto& generation = report.task.generation) {
      for (GeneratedTexts& texts : generation->texts) names.push_back(&texts.sample);
    }
    for (auto* warnings : {&report.warnings, &report.comparison.warnings}) {
      for (std::string& warning : *warnings) sentences.push_back(&warning);
    }
  }
  std::map<std::filesystem::path, std::set<std::string>> alike;
  for (const std::string* name : names) alike[std::filesystem::path(*name).filename()].insert(*name);
  std::map<std::string, std::string> folders;
  for (std::string* name : names) {
    const std::filesystem::path path = *name;
    if (!path.is_absolute()) continue;
    *name = alike[path.filename()].size() > 1 ? path.parent_path().filename() / path.filename() : path.filename();
    for (auto folder = path.parent_path(); folder.has_relative_path(); folder = folder.parent_path())
      folders[" " + folder.string() + "/"] = " ";
  }
  for (std::string* sentence : sentences) absl::StrReplaceAll(folders, sentence);
}

}  // namespace

std::vector<std::string> shortfalls(const Comparison& comparison, const Thresholds& thresholds) {
  std::vector<std::string> misses;
  for (const OutputError& output : comparison.outputs) check_output(output, thresholds, misses);
  const auto has_rows = [](const OutputError& output) { return output.top1_agreement.has_value(); };
  if (thresholds.min_top1_agreement && std::ranges::none_of(comparison.outputs, has_rows))
    misses.emplace_back("no output has rows of scores, so top-1 agreement was not measured");
  if (thresholds.max_drop && !comparison.top1_change) {
    misses.emplace_back("there are no labels, so the drop in accuracy was not measured");
  } else if (thresholds.max_drop && comparison.labels_at_chance) {
    misses.emplace_back("the labels are at chance, so the drop in accuracy was not measured");
  } else if (thresholds.max_drop && -comparison.top1_change->points > *thresholds.max_drop) {
    misses.push_back(text("top-1 accuracy fell by {:.2f} points, and may fall by {}", -comparison.top1_change->points,
                          *thresholds.max_drop));
  }
  if (thresholds.forbid_saturation && !comparison.saturation.checked) {
    misses.emplace_back("saturation was not measured");
  } else if (thresholds.forbid_saturation && comparison.saturation.products_at_risk > 0) {
    misses.push_back(text("{} of its layers can saturate without VNNI", comparison.saturation.products_at_risk));
  }
  return misses;
}

std::string verdict(const Comparison& comparison) {
  constexpr double kNoticeableDb = 1;
  std::string sentences = output_verdict(comparison.outputs);
  if (comparison.top1_change) sentences += " " + accuracy_verdict(*comparison.top1_change);
  const Saturation& saturation = comparison.saturation;
  if (saturation.sqnr_db && saturation.exact_sqnr_db && *saturation.sqnr_db < *saturation.exact_sqnr_db - kNoticeableDb)
    sentences += text(" Without VNNI, ONNX Runtime would give {:.1f} dB.", *saturation.sqnr_db);
  return sentences;
}

std::vector<std::string> shortfalls(const FolderComparison& comparison, const Thresholds& thresholds) {
  std::vector<std::string> misses;
  Thresholds of_graphs = thresholds;
  if (const auto& error = comparison.task.generation; error && thresholds.min_top1_agreement) {
    of_graphs.min_top1_agreement.reset();
    if (!(error->equal_tokens >= *thresholds.min_top1_agreement))
      misses.push_back(text("{:.2f}% of the tokens are equal, and it needs {}%", error->equal_tokens,
                            *thresholds.min_top1_agreement));
  }
  for (const Comparison& graph : comparison.graphs)
    std::ranges::move(shortfalls(graph, of_graphs), std::back_inserter(misses));
  return misses;
}

std::string verdict(const TaskError& task) {
  if (const auto& error = task.generation) {
    return text("divergence {:.4f}, and the same first choice for {:.1f}% of {} tokens", error->divergence,
                error->equal_tokens, error->tokens);
  }
  const auto& error = task.embedding;
  if (!error) return "";
  std::string cosines = text("cosine {:.5f}, at least {:.5f}", error->mean_cosine, error->least_cosine);
  if (!error->kept_neighbours) return cosines;
  return text("{}, and {:.1f}% of the {} nearest neighbours kept", cosines, *error->kept_neighbours, error->neighbours);
}

std::vector<CandidateReport> reports_of(const FolderComparison& comparison) {
  std::vector<CandidateReport> reports;
  reports.reserve(comparison.graphs.size());
  for (const Comparison& graph : comparison.graphs)
    reports.push_back({graph, comparison.float_nodes.at(reports.size())});
  reports.at(0).task = comparison.task;
  reports[0].warnings = comparison.warnings;
  return reports;
}

std::vector<FloatNode> float_products(const Model& model) {
  std::vector<FloatNode> nodes;
  for (const ProductDescription& product : inspect(model).products) {
    if (!product.fuses) nodes.push_back({product.name, product.op, product.reason});
  }
  return nodes;
}

void write_html(const std::filesystem::path& path, std::span<const CandidateReport> reports) {
  if (reports.empty()) fail_input("{}: expected at least one comparison to show", path.string());
  std::vector<CandidateReport> completed(reports.begin(), reports.end());
  for (CandidateReport& report : completed) {
    if (report.verdict.empty()) report.verdict = verdict(report.comparison);
  }
  hide_folders(completed);
  io::OutputFile file(path);
  file.write(harness::render(completed));
  file.commit();
}

}  // namespace qfuse
