#include <fmt/format.h>

#include <cmath>

#include "results.h"
#include "text.h"

namespace qfuse::cli {
namespace {

std::string output_line(const OutputError& output) {
  std::string line = fmt::format("  {:?}: SQNR {:.1f} dB, cosine {:.5f}, largest error {:.3g}", output.name,
                                 output.sqnr_db, output.cosine, output.max_error);
  if (output.skipped_samples > 0)
    line += fmt::format("; left out {} of another shape", counted(output.skipped_samples, "sample"));
  if (output.top1_agreement) line += fmt::format("\n    top-1 agreement {:.1f}%", *output.top1_agreement);
  if (output.top5_agreement) line += fmt::format(", top-5 {:.1f}%", *output.top5_agreement);
  if (output.kl_divergence) line += fmt::format(", KL divergence {:.3g}", *output.kl_divergence);
  return line + '\n';
}

std::string task_lines(const Comparison& found) {
  std::string lines;
  if (found.reference_top1 && found.candidate_top1 && found.top1_change) {
    const AccuracyChange& change = *found.top1_change;
    lines +=
        fmt::format("Top-1 accuracy: {:.1f}% -> {:.1f}% ({} lost, {} gained; 95% interval {:+.1f} to {:+.1f} points)\n",
                    *found.reference_top1, *found.candidate_top1, change.lost, change.gained, change.low, change.high);
  }
  if (found.reference_perplexity && found.candidate_perplexity)
    lines += fmt::format("Perplexity: {:.2f} -> {:.2f}\n", *found.reference_perplexity, *found.candidate_perplexity);
  return lines;
}

std::string cost_lines(const Comparison& found) {
  return fmt::format("Size: {} -> {}\nTime in qfuse: {:.3f} ms -> {:.3f} ms ({}, {})\n",
                     size_text(found.reference.bytes), size_text(found.candidate.bytes), found.reference.milliseconds,
                     found.candidate.milliseconds, found.isa, counted(found.threads, "thread"));
}

std::string saturation_line(const Saturation& found) {
  if (!found.checked) return "";
  std::string line = "ONNX Runtime without VNNI: ";
  if (found.products_at_risk == 0) return line + "cannot saturate\n";
  line += counted(found.products_at_risk, "layer") + " can saturate";
  if (!found.sqnr_db || !found.exact_sqnr_db) return line + '\n';
  return line + fmt::format("; {} did on {}, taking the SQNR from {:.1f} to {:.1f} dB\n",
                            found.saturated_products.size(), counted(found.samples, "sample"), *found.exact_sqnr_db,
                            *found.sqnr_db);
}

std::string sample_lines(const std::vector<SampleError>& samples) {
  constexpr std::size_t kMostShown = 3;
  std::string lines = samples.empty() ? "" : "\nWorst samples:\n";
  for (const SampleError& sample : std::span(samples).first(std::min(kMostShown, samples.size()))) {
    const std::string quoted = fmt::format("{:?}", sample.name);
    lines += fmt::format("  {:5.1f} dB  {}\n", sample.sqnr_db, quoted.substr(1, quoted.size() - 2));
  }
  return lines;
}

std::string decibel_text(std::optional<double> value) {
  return !value ? "-" : *value == INFINITY ? "exact" : fmt::format("{:.1f}", *value);
}

std::string layer_lines(const Comparison& found) {
  constexpr std::size_t kMostShown = 8;
  static constexpr char kRow[] = "  {:>6} {:>6} {:>6} {:>6} {:>6} {:>8}  {}\n";
  std::vector<const LayerError*> layers;
  for (const LayerError& layer : found.layers) {
    if (!layer.repeats) layers.push_back(&layer);
  }
  if (layers.empty()) return "";
  std::ranges::sort(layers, {}, &LayerError::rank);
  layers.resize(std::min(kMostShown, layers.size()));
  std::string lines =
      fmt::format("\nWorst of {}, in dB (on {}; damage on {}):\n", counted(found.layers.size(), "layer"),
                  counted(found.layer_samples, "sample"), found.worst_damage_samples);
  lines += fmt::format(kRow, "damage", "alone", "local", "accum.", "weight", "clipped", "node");
  for (const LayerError* layer : layers) {
    lines += fmt::format(kRow, fmt::format("{:.1f}%", layer->damage_percent), decibel_text(layer->alone_sqnr_db),
                         decibel_text(layer->local_sqnr_db), decibel_text(layer->accumulated_sqnr_db),
                         decibel_text(layer->weight_sqnr_db),
                         layer->range ? fmt::format("{:.2f}%", layer->range->clipped_percent) : "-",
                         fmt::format("{} {:?}", layer->op, layer->name));
  }
  return lines;
}

std::string advice_lines(const Advice& advice) {
  if (advice.options.empty()) return "";
  return fmt::format("\nTo spare the layers that do {:.0f}% of the damage, quantize the float model with:\n  {}\n",
                     advice.damage_percent, advice.options);
}

}  // namespace

std::string as_text(const CompareOutcome& outcome) {
  std::string text;
  for (const Judgement& judgement : outcome.candidates) {
    const Comparison& found = judgement.comparison;
    text += fmt::format("{}{} against {}, on {}:\n{}\n", text.empty() ? "" : "\n", found.candidate.name,
                        found.reference.name, counted(found.samples, "sample"), verdict(found));
    for (const OutputError& output : found.outputs) text += output_line(output);
    text += task_lines(found) + cost_lines(found) + saturation_line(found.saturation) +
            sample_lines(found.worst_samples) + layer_lines(found) + advice_lines(found.advice);
  }
  return text;
}

}  // namespace qfuse::cli
