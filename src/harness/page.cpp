#include "harness/page.h"

#include <cmath>

#include "core/error.h"
#include "harness/charts.h"
#include "harness/html.h"

namespace qfuse::harness {
namespace {

/// `note` and `content` are HTML.
std::string section(std::string_view title, std::string_view note, std::string_view content) {
  return text("<section><h2>{}</h2><p class=\"note\">{}</p>{}</section>\n", title, note, content);
}

std::string figure(std::string_view label, std::string_view value, std::string_view detail = "") {
  return text("<div><small>{}</small><b>{}</b><small>{}</small></div>", label, value, detail);
}

std::string size_text(std::uint64_t bytes) {
  const auto size = static_cast<double>(bytes);
  return size >= 1e6 ? text("{:.1f} MB", size / 1e6) : text("{:.1f} kB", size / 1e3);
}

std::string samples_text(std::size_t count) { return text("{} sample{}", count, count == 1 ? "" : "s"); }

Cell with_bar(Cell cell, double fraction, std::string_view css_class) {
  if (fraction > 0)
    cell.html.insert(0, text(R"(<i class="bar {}" style="width:{:.0f}px"></i>)", css_class, 48 * fraction));
  return cell;
}

double worst_sqnr_db(const Comparison& found) {
  return found.outputs.empty() ? NAN : std::ranges::min(found.outputs, {}, &OutputError::sqnr_db).sqnr_db;
}

std::string figures(const Comparison& found) {
  std::string html =
      figure("Output SQNR, dB", decibels(worst_sqnr_db(found)), found.outputs.size() > 1 ? "the worst output" : "");
  if (found.reference_top1 && found.candidate_top1 && found.top1_change) {
    html += figure("Top-1 accuracy", text("{:.1f}% &rarr; {:.1f}%", *found.reference_top1, *found.candidate_top1),
                   text("95% interval: {:+.1f} to {:+.1f} points", found.top1_change->low, found.top1_change->high));
  }
  if (found.reference_perplexity && found.candidate_perplexity)
    html +=
        figure("Perplexity", text("{:.2f} &rarr; {:.2f}", *found.reference_perplexity, *found.candidate_perplexity));
  html += figure("Size", size_text(found.reference.bytes) + " &rarr; " + size_text(found.candidate.bytes));
  html += figure("Time in qfuse, ms",
                 text("{:.3g} &rarr; {:.3g}", found.reference.milliseconds, found.candidate.milliseconds),
                 text("{}, {} thread{}", escaped(found.isa), found.threads, found.threads == 1 ? "" : "s"));
  const Saturation& saturation = found.saturation;
  if (saturation.checked) {
    const std::size_t hit = saturation.saturated_products.size();
    html += figure("ONNX Runtime without VNNI",
                   hit > 0 && saturation.sqnr_db     ? decibels(*saturation.sqnr_db) + " dB"
                   : saturation.products_at_risk > 0 ? "may saturate"
                                                     : "cannot saturate",
                   saturation.products_at_risk > 0
                       ? text("layers: {} at risk, {} saturated", saturation.products_at_risk, hit)
                       : "");
  }
  return "<div class=\"figures\">" + html + "</div>";
}

std::string verdict_section(const CandidateReport& report) {
  const Comparison& found = report.comparison;
  std::string warnings;
  for (const auto* list : {&report.warnings, &found.warnings}) {
    for (const std::string& warning : *list) warnings += text("<p class=\"warning\">Warning: {}</p>", escaped(warning));
  }
  return text("<section class=\"verdict {}\"><h1>{}</h1><p class=\"note\">{} against {}, on {}</p>{}{}</section>\n",
              !report.passed   ? ""
              : *report.passed ? "passed"
                               : "failed",
              escaped(report.verdict), escaped(found.candidate.name), escaped(found.reference.name),
              samples_text(found.samples), figures(found), warnings);
}

std::string task_section(const TaskError& task) {
  if (const auto& error = task.embedding) {
    std::string html =
        figure("Cosine", text("{:.5f}", error->mean_cosine), text("at least {:.5f}", error->least_cosine));
    if (error->kept_neighbours)
      html += figure("Neighbours kept", text("{:.1f}%", *error->kept_neighbours),
                     text("of the {} nearest", error->neighbours));
    return section("Embeddings", "Pooled, on " + samples_text(task.samples) + ".",
                   "<div class=\"figures\">" + html + "</div>");
  }
  if (!task.generation) return "";
  std::string html = text(
      R"(<div class="figures">{}{}</div>)", figure("Divergence, nats", text("{:.4f}", task.generation->divergence)),
      figure("Equal tokens", text("{:.1f}%", task.generation->equal_tokens), text("of {}", task.generation->tokens)));
  Table table({{"Prompt", "", false}, {"Float", "", false}, {"Quantized", "", false}});
  for (const auto& [sample, prompt, reference, candidate] : task.generation->texts) {
    // From the word in which they part.
    const std::string_view equal(reference.begin(), std::ranges::mismatch(reference, candidate).in1);
    const std::size_t parting = reference == candidate ? equal.size() : equal.rfind(' ') + 1;
    const auto marked = [&](std::string_view words) {
      return Cell{escaped(words.substr(0, parting)) +
                  (words.size() > parting ? "<mark>" + escaped(words.substr(parting)) + "</mark>" : "")};
    };
    table.add_row(
        {{text("<small>{}</small><br>{}", escaped(sample), escaped(prompt))}, marked(reference), marked(candidate)});
  }
  if (!task.generation->texts.empty()) html += table.html("texts");
  return section(
      "Generation",
      text("Step by step through the cache, on the float model's tokens for {}. In the texts each model takes its own "
           "likeliest tokens, so after one close call they go separate ways.",
           samples_text(task.samples)),
      html);
}

std::string advice_section(const Advice& advice) {
  if (advice.options.empty()) return "";
  // A line may break between two options only.
  std::string html = escaped(advice.options);
  for (std::size_t at = 0; (at = html.find(" --", at)) != std::string::npos; at += std::string_view("</span> ").size())
    html.replace(at, 1, "</span> <span>");
  return section("What to try",
                 text("Quantize the float model with these options, to spare the layers that do {:.0f}% of the damage.",
                      advice.damage_percent),
                 "<pre><span>" + html + "</span></pre>");
}

std::string depth_section(const Comparison& found, std::string_view id_prefix) {
  if (found.layers.empty()) return "";
  return section(
      "Error along the network",
      text("The line is the SQNR accumulated up to each layer, and the dots are each layer's own, on {}. "
           "The bars are its share of the damage at the outputs, on {}{}. A click leads to the layer's row.",
           samples_text(found.layer_samples), samples_text(found.damage_samples),
           found.worst_damage_samples > found.damage_samples ? text(" ({} for the worst)", found.worst_damage_samples)
                                                             : ""),
      depth_chart(found.layers, id_prefix));
}

std::string ranges_section(const std::vector<LayerError>& layers) {
  constexpr std::size_t kMostShown = 4;
  std::map<std::size_t, std::string> by_rank;
  for (const LayerError& layer : layers) {
    if (!layer.range || layer.repeats) continue;
    by_rank[layer.rank] = text(
        "<figure><figcaption>{}<span>{:.1f}% of the damage, {:.2f}% clipped</span></figcaption>{}"
        "<div class=\"limits-text\"><span>{:.3g}</span><span>{:.3g}</span></div></figure>",
        escaped(layer.name), layer.damage_percent, layer.range->clipped_percent, histogram_chart(*layer.range),
        layer.range->min, layer.range->max);
    if (by_rank.size() > kMostShown) by_rank.erase(std::prev(by_rank.end()));
  }
  std::string html;
  for (const auto& [rank, picture] : by_rank) html += picture;
  if (html.empty()) return "";
  return section(
      "The worst ranges",
      "The float model's values, counted on a logarithmic scale. The chosen range is shaded, and what it clips is red.",
      "<div class=\"gallery\">" + html + "</div>");
}

std::string layers_section(const std::vector<LayerError>& layers, std::string_view id_prefix) {
  if (layers.empty()) return "";
  Table table({{"Rank", "1 does the most damage"},
               {"Depth", "The order of execution"},
               {"Node", "In the float model", false},
               {"Op", "", false},
               {"Damage", "Its share of the error at the outputs"},
               {"Alone", "The outputs' SQNR if only this layer were quantized"},
               {"Local", "The SQNR of its result, from exact inputs"},
               {"Accum.", "The SQNR of its result in the quantized model"},
               {"Weight", "The SQNR of its weight"},
               {"Clipped", "The share of values outside the range"},
               {"Values", "The float model's values, and the chosen range", false},
               {"ms", "Its time in qfuse"}});
  std::multimap<std::size_t, std::size_t> by_rank;
  for (std::size_t i = 0; i < layers.size(); ++i) by_rank.emplace(layers[i].rank, i);
  const double most = std::ranges::max(layers, {}, &LayerError::damage_percent).damage_percent;
  for (const auto& [rank, i] : by_rank) {
    const LayerError& layer = layers[i];
    table.add_row(
        {number_cell(rank, 0),
         number_cell(i + 1, 0),
         {escaped(layer.name) + (layer.rescaled ? " <small>rescaled</small>" : "")},
         text_cell(layer.op),
         layer.repeats ? Cell{"<small>repeat</small>"}
                       : with_bar(number_cell(layer.damage_percent, 1, "%"), layer.damage_percent / most, "damage"),
         decibel_cell(layer.alone_sqnr_db),
         decibel_cell(layer.local_sqnr_db),
         decibel_cell(layer.accumulated_sqnr_db),
         decibel_cell(layer.weight_sqnr_db),
         layer.range ? number_cell(layer.range->clipped_percent, 2, "%") : Cell{},
         {layer.range ? histogram_chart(*layer.range) : ""},
         number_cell(layer.milliseconds, 3)},
        text("{}{}", id_prefix, i));
  }
  return section(
      "Layers",
      "SQNR in dB; higher is better. <i>Alone</i> is the SQNR at the outputs if only that layer were quantized. "
      "A click on a heading sorts.",
      table.html("layers"));
}

std::string outputs_section(const std::vector<OutputError>& outputs) {
  Table table({{"Output", "", false},
               {"SQNR, dB"},
               {"Cosine"},
               {"Largest error"},
               {"Top-1 agreement"},
               {"Top-5 agreement", "The float model's best class is among the best five"},
               {"KL, nats"},
               {"Left out", "Samples in which the shapes differed"}});
  const auto brief = [](std::optional<double> value) { return Cell{value ? text("{:.3g}", *value) : "", value}; };
  for (const OutputError& output : outputs) {
    table.add_row({text_cell(output.name), decibel_cell(output.sqnr_db), number_cell(output.cosine, 5),
                   brief(output.max_error), number_cell(output.top1_agreement, 1, "%"),
                   number_cell(output.top5_agreement, 1, "%"), brief(output.kl_divergence),
                   number_cell(output.skipped_samples, 0)});
  }
  return section("Outputs", "Against the float model, over all samples.", table.html("outputs"));
}

std::string samples_section(const std::vector<SampleError>& samples) {
  if (samples.empty()) return "";
  Table table({{"Sample", "", false}, {"Index"}, {"SQNR, dB"}});
  for (const SampleError& sample : samples)
    table.add_row({text_cell(sample.name), number_cell(sample.index, 0), decibel_cell(sample.sqnr_db)});
  return section("The worst samples", "By the SQNR of their worst output.", table.html("samples"));
}

std::string times_section(std::vector<NodeTime> times) {
  if (times.empty()) return "";
  std::ranges::stable_sort(times, std::greater(), &NodeTime::milliseconds);
  double total = 0;
  for (const NodeTime& time : times) total += time.milliseconds;
  Table table({{"Node", "In the quantized model", false}, {"Runs as", "", false}, {"ms"}, {"Share"}});
  for (const NodeTime& time : times) {
    table.add_row({text_cell(time.name), text_cell(time.op), number_cell(time.milliseconds, 3),
                   with_bar(number_cell(100 * time.milliseconds / total, 1, "%"),
                            time.milliseconds / times[0].milliseconds, "")});
  }
  return section("Time per layer", "The steps of qfuse's executor, after fusion, on the first sample.",
                 table.html("times"));
}

std::string float_section(const std::vector<FloatNode>& nodes) {
  if (nodes.empty()) return "";
  Table table({{"Node", "", false}, {"Op", "", false}, {"Reason", "", false}});
  for (const FloatNode& node : nodes) table.add_row({text_cell(node.name), text_cell(node.op), text_cell(node.reason)});
  return section("What stays float", "These nodes do not run on integers.", table.html("floats"));
}

/// By the divergence of generators, and else by the noise of the worst output.
std::string size_section(std::span<const CandidateReport> reports) {
  const bool generates = reports[0].task.generation.has_value();
  std::vector<SizePoint> points;
  for (std::size_t i = 0; i < reports.size(); ++i) {
    const Comparison& found = reports[i].comparison;
    const double megabytes = static_cast<double>(found.candidate.bytes) / 1e6;
    if (const auto& generation = reports[i].task.generation) {
      points.push_back({found.candidate.name, megabytes, generation->divergence, i});
    } else if (generates) {
      points.back().megabytes += megabytes;  // another graph of that folder
    } else if (found.reference.name == reports[0].comparison.reference.name) {
      points.push_back({found.candidate.name, megabytes, std::pow(10, -worst_sqnr_db(found) / 10), i});
    }
  }
  std::erase_if(points, [](const SizePoint& point) { return !(point.error > 0 && std::isfinite(point.error)); });
  if (points.size() < 2) return "";
  const std::string name = generates ? "Divergence" : "Noise";
  return section(name + " against size",
                 generates ? "In nats. Lower and further left is better."
                           : "As a share of the worst output's power. Lower and further left is better.",
                 size_chart(points, name));
}

std::string overview(std::span<const CandidateReport> reports) {
  Table table({{"Candidate", "", false}, {"Verdict", "", false}, {"SQNR, dB"}, {"Top-1"}, {"Size"}, {"ms"}});
  for (std::size_t i = 0; i < reports.size(); ++i) {
    const Comparison& found = reports[i].comparison;
    table.add_row({{text("<a href=\"#model{}\">{}</a>", i, escaped(found.candidate.name))},
                   text_cell(reports[i].verdict),
                   decibel_cell(worst_sqnr_db(found)),
                   number_cell(found.candidate_top1, 1, "%"),
                   {size_text(found.candidate.bytes), found.candidate.bytes},
                   number_cell(found.candidate.milliseconds, 3)});
  }
  return section("Candidates", "Against " + escaped(reports[0].comparison.reference.name), table.html("candidates"));
}

}  // namespace

std::string render(std::span<const CandidateReport> reports) {
  std::string body = reports.size() > 1 ? overview(reports) + size_section(reports) : "";
  for (std::size_t i = 0; i < reports.size(); ++i) {
    const Comparison& found = reports[i].comparison;
    const std::string id_prefix = text("model{}-layer", i);
    body += text("<article id=\"model{}\">", i) + verdict_section(reports[i]) + task_section(reports[i].task) +
            depth_section(found, id_prefix) + advice_section(found.advice) + ranges_section(found.layers) +
            layers_section(found.layers, id_prefix) + outputs_section(found.outputs) +
            samples_section(found.worst_samples) + times_section(found.candidate.node_times) +
            float_section(reports[i].float_nodes) + "</article>\n";
  }
  return document("qfuse: " + reports[0].comparison.reference.name, body);
}

}  // namespace qfuse::harness
