#include <fmt/format.h>
#include <fmt/ranges.h>

#include "json.h"
#include "results.h"
#include "text.h"

namespace qfuse::cli {
namespace {

std::string written_name(const FolderOutcome& outcome, const std::string& file) {
  std::filesystem::path path = file;
  return path.replace_filename(path.stem().string() + outcome.suffix + path.extension().string()).string();
}

QuantizeOutcome outcome_of(const FolderOutcome& outcome, const GraphReport& graph) {
  return {.path = written_name(outcome, graph.file),
          .report = graph.report,
          .verbose = outcome.verbose,
          .shares_weights = graph.shares_weights};
}

std::string indented(const std::string& lines) {
  std::string result;
  for (const char letter : lines)
    result += (result.empty() || result.back() == '\n' ? "  " : "") + std::string(1, letter);
  return result;
}

std::string task_line(const TaskError& task, std::string_view which) {
  const std::string sentence = verdict(task);
  return sentence.empty() ? "" : fmt::format("On {}{}: {}\n", counted(task.samples, "sample"), which, sentence);
}

Json texts_json(const GeneratedTexts& texts) {
  return {{"sample", texts.sample},
          {"prompt", texts.prompt},
          {"reference", texts.reference},
          {"candidate", texts.candidate}};
}

Json task_json(const TaskError& task) {
  Json json{{"samples", task.samples}, {"generation", nullptr}, {"embedding", nullptr}};
  if (const auto& error = task.generation) {
    json["generation"] = {{"divergence", error->divergence},
                          {"equal_tokens", error->equal_tokens},
                          {"tokens", error->tokens},
                          {"texts", array_of(error->texts, texts_json)}};
  }
  if (const auto& error = task.embedding) {
    json["embedding"] = {{"mean_cosine", error->mean_cosine},
                         {"least_cosine", error->least_cosine},
                         {"kept_neighbours", or_null(error->kept_neighbours)},
                         {"neighbours", error->neighbours}};
  }
  return json;
}

Json graph_json(const Comparison& graph) {
  Json json = judgement_json({graph, {}});
  json.erase("passed");
  json.erase("shortfalls");
  json["reference"] = reference_json(graph);
  return json;
}

}  // namespace

std::string as_text(const FolderOutcome& outcome) {
  const FolderReport& report = outcome.report;
  std::string text = "Wrote " + outcome.path;
  if (report.samples > 0)
    text += fmt::format(", calibrated on {}{}", counted(report.samples, "sample"),
                        report.wrote_own_text ? " that the model wrote" : "");
  text += '\n';
  for (const GraphReport& graph : report.graphs) {
    text += fmt::format("{}: {}{}\n", written_name(outcome, graph.file), size_change(graph.report),
                        graph.shares_weights ? ", with the same weights" : "");
    if (!graph.shares_weights) text += indented(bits_line(graph.report));
    // The task's own measure says more, and a decoder's time is that of its steps.
    const bool is_told = report.task.generation || graph.shares_weights;
    if (outcome.verbose || !is_told) text += indented(detail_lines(outcome_of(outcome, graph)));
  }
  if (!report.skipped.empty())
    text += fmt::format("Quantized already, and not touched: {}\n", fmt::join(report.skipped, ", "));
  text += task_line(report.task, report.held_out ? " held out" : " that it was fitted to");
  return text + fmt::format("Next: quantize-model compare {:?} {:?} --data {}\n", outcome.float_path, outcome.path,
                            report.samples > 0 && !report.wrote_own_text ? "OTHER_SAMPLES" : "SAMPLES");
}

std::string as_json(const FolderOutcome& outcome) {
  const FolderReport& report = outcome.report;
  const auto graph_fields = [&](const GraphReport& graph) {
    Json json{{"source", graph.file}, {"shares_weights", graph.shares_weights}};
    json.update(job_json(outcome_of(outcome, graph)));
    json.erase("data_path");
    return json;
  };
  return document({{"path", outcome.path},
                   {"samples", report.samples},
                   {"wrote_own_text", report.wrote_own_text},
                   {"task", task_json(report.task)},
                   {"held_out", report.held_out},
                   {"acceptable", report.acceptable},
                   {"graphs", array_of(report.graphs, graph_fields)},
                   {"skipped", report.skipped},
                   {"warnings", report.warnings}});
}

std::string as_text(const CompareFoldersOutcome& outcome) {
  std::string text;
  for (const auto& [found, misses] : outcome.candidates) {
    text += fmt::format("{}{} against {}:\n{}", text.empty() ? "" : "\n", found.candidate, found.reference,
                        task_line(found.task, ""));
    for (const Comparison& graph : found.graphs) text += '\n' + as_text(CompareOutcome{{{graph, {}}}});
  }
  return text;
}

std::string as_json(const CompareFoldersOutcome& outcome) {
  const auto candidate_json = [](const FolderJudgement& judgement) {
    const FolderComparison& found = judgement.comparison;
    return Json{{"path", found.candidate},
                {"task", task_json(found.task)},
                {"passed", judgement.shortfalls.empty()},
                {"shortfalls", judgement.shortfalls},
                {"warnings", found.warnings},
                {"graphs", array_of(found.graphs, graph_json)}};
  };
  const FolderComparison& first = outcome.candidates.at(0).comparison;
  return document({{"samples", first.graphs.at(0).samples},
                   {"isa", first.graphs.at(0).isa},
                   {"threads", first.graphs.at(0).threads},
                   {"reference", {{"path", first.reference}}},
                   {"candidates", array_of(outcome.candidates, candidate_json)}});
}

std::string as_text(const GenerationSpeed& speed) {
  const auto count = static_cast<double>(speed.prompt_tokens);
  const std::string start =
      speed.encoder_ms ? fmt::format("Encoder: {:.2f} ms\nFirst step: {:.2f} ms\n", *speed.encoder_ms, speed.prompt_ms)
                       : fmt::format("Prompt: {:.0f} tokens/s ({:.2f} ms for {})\n", 1000 * count / speed.prompt_ms,
                                     speed.prompt_ms, counted(speed.prompt_tokens, "token"));
  return start + fmt::format("Steps: {:.1f} tokens/s ({:.2f} ms each)\nMedians of {} ({}, {})\n", 1000 / speed.step_ms,
                             speed.step_ms, counted(speed.runs, "text"), speed.isa, counted(speed.threads, "thread"));
}

std::string as_json(const GenerationSpeed& speed) {
  Json json{{"prompt_tokens", speed.prompt_tokens},
            {"prompt_ms", speed.prompt_ms},
            {"prompt_tokens_per_second", 1000 * static_cast<double>(speed.prompt_tokens) / speed.prompt_ms},
            {"step_ms", speed.step_ms},
            {"step_tokens_per_second", 1000 / speed.step_ms},
            {"runs", speed.runs},
            {"isa", speed.isa},
            {"threads", speed.threads}};
  if (speed.encoder_ms) json["encoder_ms"] = *speed.encoder_ms;
  return document(json);
}

}  // namespace qfuse::cli
