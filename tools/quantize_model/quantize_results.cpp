#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cmath>
#include <set>

#include "json.h"
#include "results.h"
#include "text.h"

namespace qfuse::cli {
namespace {

/// One line for each reason, with the ops and how many there are of each.
std::string reason_lines(const NodeGroups& groups) {
  std::map<std::string, std::string> ops_by_reason;
  for (const auto& [key, names] : groups) {
    std::string& ops = ops_by_reason[key.second];
    ops += fmt::format("{}{} {}", ops.empty() ? "" : ", ", names.size(), key.first);
  }
  std::string lines;
  for (const auto& [reason, ops] : ops_by_reason) lines += fmt::format("  {}: {}\n", ops, reason);
  return lines;
}

/// Without the relaxed nodes, which have their own lines.
std::string float_node_lines(const QuantizeReport& report) {
  constexpr std::size_t kMostLines = 20;
  std::set<std::string> relaxed;
  for (const RelaxedNode& node : report.relaxed_nodes) relaxed.insert(node.name);
  NodeGroups groups;
  for (const FloatNode& node : report.float_nodes) {
    if (!relaxed.contains(node.name)) groups[{node.op, node.reason}].push_back(node.name);
  }
  if (groups.empty()) return relaxed.empty() ? "Left in float: nothing\n" : "";
  if (groups.size() > kMostLines) return "Left in float (--json names the nodes):\n" + reason_lines(groups);
  return "Left in float:\n" + group_lines(groups);
}

std::string remedy_text(const RelaxedNode& node) {
  if (node.weights) return fmt::format("{} weights", name_of(*node.weights));
  if (node.activations && node.treatment == Treatment::integer)
    return fmt::format("{} activations", name_of(*node.activations));
  switch (node.treatment) {
    case Treatment::dynamic: return "a scale for each sample";
    case Treatment::per_token: return "a scale for each token";
    case Treatment::excluded: return "float weights and activations";
    default: return "float activations";
  }
}

/// The greatest gain comes first. A language model has hundreds of nodes, which would push the error off the screen.
std::string relaxed_lines(const std::vector<RelaxedNode>& nodes) {
  constexpr std::size_t kMostNames = 10;
  std::string lines = nodes.empty() ? "" : "Relaxed for accuracy, with each one's estimated gain:\n";
  std::map<std::string, std::pair<std::size_t, double>> others_by_remedy;
  for (std::size_t i = 0; i < nodes.size(); ++i) {
    const RelaxedNode& node = nodes[i];
    if (i < kMostNames) {
      lines += fmt::format("  {} {:?}: {}, {:+.2f} dB\n", node.op, node.name, remedy_text(node), node.gain_db);
      continue;
    }
    auto& [count, gain_db] = others_by_remedy[remedy_text(node)];
    ++count;
    gain_db += node.gain_db;
  }
  for (const auto& [remedy, others] : others_by_remedy)
    lines += fmt::format("  {} more (--json names them): {}, {:+.2f} dB\n", others.first, remedy, others.second);
  return lines;
}

double margin_of(const JudgedPart& part) { return std::isnan(part.sqnr_db) ? INFINITY : part.sqnr_db - part.bar_db; }

std::string part_line(const JudgedPart& part) {
  const std::string label = part.view + (part.view.empty() || part.condition.empty() ? "" : ", ") + part.condition;
  if (!part.divergence) return fmt::format("    {}: {:.1f} dB\n", label, part.sqnr_db);
  return fmt::format("    {}: divergence {:.4f} (about {:.1f}% more perplexity), which counts as {:.1f} dB\n", label,
                     *part.divergence, 100 * std::expm1(*part.divergence), part.sqnr_db);
}

/// The output, and those other views of it that tell something else: all, or the one nearest to its bar.
std::string lines_for(const OutputError& output, const QuantizeOutcome& outcome) {
  std::vector<JudgedPart> parts;
  std::ranges::copy_if(outcome.report.parts, std::back_inserter(parts), [&](const JudgedPart& part) {
    return part.output == output.name && (part.divergence || !part.condition.empty() ||
                                          (!part.view.empty() && std::abs(part.sqnr_db - output.sqnr_db) >= 1));
  });
  if (!outcome.verbose && !parts.empty()) parts = {std::ranges::min(parts, {}, margin_of)};
  std::string lines = output_lines({output});
  for (const JudgedPart& part : parts) lines += part_line(part);
  return lines;
}

/// The first output is usually what the model is for, and there may be dozens.
std::string chosen_output_lines(const QuantizeOutcome& outcome) {
  const QuantizeReport& report = outcome.report;
  const std::string worst = report.parts.empty() ? "" : std::ranges::min(report.parts, {}, margin_of).output;
  std::string lines;
  std::size_t others = 0;
  double least = INFINITY;
  for (const OutputError& output : report.outputs) {
    if (outcome.verbose || lines.empty() || output.name == worst) {
      lines += lines_for(output, outcome);
    } else {
      ++others;
      least = std::min(least, output.sqnr_db);
    }
  }
  return others == 0 ? lines : lines + fmt::format("  {}: {:.1f} dB or more\n", counted(others, "other output"), least);
}

std::string error_lines(const QuantizeOutcome& outcome) {
  const QuantizeReport& report = outcome.report;
  if (report.measured_samples == 0) return "Error: not measured, for want of data\n";
  const std::size_t fitted = report.measured_samples - report.held_out_samples;
  std::string lines =
      fitted > 0 && report.held_out_samples > 0
          ? fmt::format("Error to expect, from {} held out and {} fitted to:\n", report.held_out_samples, fitted)
          : fmt::format("Error to expect, from {}{}:\n", counted(report.measured_samples, "sample"),
                        fitted > 0 ? " that it was fitted to" : "");
  lines += chosen_output_lines(outcome);
  return report.drop ? lines + fmt::format("Top-1 accuracy: {:+.1f} points\n", 0.0 - *report.drop) : lines;
}

std::string speed_line(const QuantizeReport& report) {
  if (!report.integer_share) return "";
  const std::string expected =
      report.speedup ? fmt::format("expect {:.1f} times float's in ONNX Runtime; ", *report.speedup) : "";
  return fmt::format("Speed: {}{:.1f}% of the multiply-adds run on integers\n", expected, 100 * *report.integer_share);
}

std::string work_lines(const QuantizeOutcome& outcome) {
  const QuantizeReport& report = outcome.report;
  std::string line = "Quantized: the weights of " + counted(report.quantized_products, "layer");
  if (report.quantized_tables > 0) line += " and " + counted(report.quantized_tables, "table");
  if (report.resumed_layers > 0) line += fmt::format(", {} of them by an interrupted run", report.resumed_layers);
  if (outcome.verbose) return line + '\n' + relaxed_lines(report.relaxed_nodes) + float_node_lines(report);
  if (!report.relaxed_nodes.empty()) line += "; relaxed for accuracy: " + counted(report.relaxed_nodes.size(), "node");
  if (!report.float_nodes.empty()) line += "; in float: " + counted(report.float_nodes.size(), "node");
  return line + (report.relaxed_nodes.empty() && report.float_nodes.empty() ? "\n" : " (--verbose says why)\n");
}

/// compare cannot feed a model whose inputs are integers.
std::string advice_line(const QuantizeOutcome& outcome) {
  if (!outcome.report.integer_ports.empty()) return "";
  return fmt::format("Next: quantize-model compare {:?} {:?} --data {}\n", outcome.float_path, outcome.path,
                     outcome.report.samples > 0 ? "OTHER_SAMPLES" : "SAMPLES");
}

Json part_json(const JudgedPart& part) {
  return {{"output", part.output},       {"view", part.view},
          {"condition", part.condition}, {"sqnr_db", decibels(part.sqnr_db)},
          {"bar_db", part.bar_db},       {"divergence", or_null(part.divergence)}};
}

Json relaxed_json(const RelaxedNode& node) {
  return {{"name", node.name},
          {"op", node.op},
          {"treatment", name_of(node.treatment)},
          {"weights", node.weights ? Json(name_of(*node.weights)) : Json()},
          {"activations", node.activations ? Json(name_of(*node.activations)) : Json()},
          {"gain_db", node.gain_db}};
}

Json bits_json(const BitCount& count) { return {{"bits", count.bits}, {"weights", count.weights}}; }

Json float_node_json(const FloatNode& node) { return {{"name", node.name}, {"op", node.op}, {"reason", node.reason}}; }

Json port_json(const IntegerPort& port) {
  return {{"name", port.name},
          {"direction", port.is_input ? "input" : "output"},
          {"type", name_of(port.type)},
          {"scale", port.scale},
          {"zero_point", port.zero_point}};
}

}  // namespace

std::string size_change(const QuantizeReport& report) {
  return fmt::format("{} -> {} ({:.2f} of float)", size_text(report.float_bytes), size_text(report.quantized_bytes),
                     static_cast<double>(report.quantized_bytes) / static_cast<double>(report.float_bytes));
}

std::string bits_line(const QuantizeReport& report) {
  if (report.bits.empty()) return "";
  double total = 0;
  for (const BitCount& count : report.bits) total += static_cast<double>(count.weights);
  std::vector<std::string> shares;
  shares.reserve(report.bits.size());
  for (const auto [bits, weights] : report.bits)
    shares.push_back(fmt::format("{} for {:.1f}%", bits, 100 * static_cast<double>(weights) / total));
  return fmt::format("Bits: {} of the weights{}\n", fmt::join(shares, ", "),
                     report.unpacked_bytes ? "; " + size_text(*report.unpacked_bytes) + " once loaded" : "");
}

std::string detail_lines(const QuantizeOutcome& outcome) {
  return speed_line(outcome.report) + (outcome.shares_weights ? "" : error_lines(outcome)) + work_lines(outcome);
}

std::string as_text(const QuantizeOutcome& outcome) {
  const QuantizeReport& report = outcome.report;
  std::string text =
      fmt::format("Wrote {}{} (opset {}){}\n", outcome.path, outcome.data_path ? " and " + *outcome.data_path : "",
                  report.opset, report.samples > 0 ? ", calibrated on " + counted(report.samples, "sample") : "");
  text += fmt::format("Size: {}\n", size_change(report)) + bits_line(report) + detail_lines(outcome);
  for (const IntegerPort& port : report.integer_ports) {
    text += fmt::format("{} {:?}: {}, scale {}, zero point {}\n", port.is_input ? "Input" : "Output", port.name,
                        name_of(port.type), port.scale, port.zero_point);
  }
  return text + advice_line(outcome);
}

std::string as_json(const QuantizeOutcome& outcome) { return document(job_json(outcome)); }

Json job_json(const QuantizeOutcome& outcome) {
  const QuantizeReport& report = outcome.report;
  return {{"path", outcome.path},
          {"data_path", outcome.data_path ? Json(*outcome.data_path) : Json()},
          {"opset", report.opset},
          {"samples", report.samples},
          {"float_bytes", report.float_bytes},
          {"quantized_bytes", report.quantized_bytes},
          {"unpacked_bytes", or_null(report.unpacked_bytes)},
          {"bits", array_of(report.bits, bits_json)},
          {"resumed_layers", report.resumed_layers},
          {"measured_samples", report.measured_samples},
          {"outputs", array_of(report.outputs, output_json)},
          {"parts", array_of(report.parts, part_json)},
          {"held_out_samples", report.held_out_samples},
          {"drop", or_null(report.drop)},
          {"acceptable", report.acceptable},
          {"quantized_products", report.quantized_products},
          {"quantized_tables", report.quantized_tables},
          {"integer_share", or_null(report.integer_share)},
          {"speedup", or_null(report.speedup)},
          {"relaxed_nodes", array_of(report.relaxed_nodes, relaxed_json)},
          {"float_nodes", array_of(report.float_nodes, float_node_json)},
          {"integer_ports", array_of(report.integer_ports, port_json)},
          {"warnings", report.warnings}};
}

}  // namespace qfuse::cli
