#include <fmt/ranges.h>

#include "results.h"

namespace qfuse::cli {
namespace {

std::string size_text(std::uint64_t bytes) {
  const auto size = static_cast<double>(bytes);
  return size >= 1e6 ? fmt::format("{:.1f} MB", size / 1e6) : fmt::format("{:.1f} kB", size / 1e3);
}

std::string counted(std::size_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string output_lines(const std::vector<OutputError>& outputs) {
  std::string lines;
  for (const OutputError& output : outputs) {
    lines += fmt::format("  {:?}: SQNR {:.1f} dB, cosine {:.5f}", output.name, output.sqnr_db, output.cosine);
    if (output.top1_agreement) lines += fmt::format(", top-1 agreement {:.1f}%", *output.top1_agreement);
    if (output.skipped_samples > 0)
      lines += fmt::format("; left out {} of another shape", counted(output.skipped_samples, "sample"));
    lines += '\n';
  }
  return lines;
}

/// The names of nodes, by their op and what there is to say about them.
using NodeGroups = std::map<std::pair<std::string, std::string>, std::vector<std::string>>;

/// One line for each group. The JSON has every node.
std::string group_lines(const NodeGroups& groups) {
  std::string lines;
  for (const auto& [key, names] : groups) {
    const std::string others = names.size() > 1 ? fmt::format(" and {} more", names.size() - 1) : "";
    lines += fmt::format("  {} {:?}{}: {}\n", key.first, names[0], others, key.second);
  }
  return lines;
}

std::string float_node_lines(const std::vector<FloatNode>& nodes) {
  if (nodes.empty()) return "Left in float: nothing\n";
  NodeGroups groups;
  for (const FloatNode& node : nodes) groups[{node.op, node.reason}].push_back(node.name);
  return "Left in float:\n" + group_lines(groups);
}

}  // namespace

std::string as_text(const QuantizeOutcome& outcome) {
  const QuantizeReport& report = outcome.report;
  std::string text = fmt::format("Wrote {} (opset {}), calibrated on {}\n", outcome.path, report.opset,
                                 counted(report.samples, "sample"));
  text += fmt::format("Size: {} -> {} ({:.2f} of float)\n", size_text(report.float_bytes),
                      size_text(report.quantized_bytes),
                      static_cast<double>(report.quantized_bytes) / static_cast<double>(report.float_bytes));
  text += fmt::format("Error, on {} of those:\n{}", report.measured_samples, output_lines(report.outputs));
  text += fmt::format("On integers: {:.1f}% of the multiply-adds; {} with 8-bit weights\n", 100 * report.integer_share,
                      counted(report.quantized_products, "product"));
  text += float_node_lines(report.float_nodes);
  for (const IntegerPort& port : report.integer_ports) {
    text += fmt::format("{} {:?}: {}, scale {}, zero point {}\n", port.is_input ? "Input" : "Output", port.name,
                        name_of(port.type), port.scale, port.zero_point);
  }
  return text;
}

std::string as_text(const CompareOutcome& outcome) {
  const Comparison& found = outcome.comparison;
  std::string text = fmt::format("{} against {}, on {}:\n{}", outcome.candidate, outcome.reference,
                                 counted(found.samples, "sample"), output_lines(found.outputs));
  if (found.reference_top1 && found.candidate_top1) {
    text += fmt::format("Top-1 accuracy: {:.1f}% -> {:.1f}%\n", *found.reference_top1, *found.candidate_top1);
  }
  return text;
}

std::string as_text(const RunOutcome& outcome) {
  return fmt::format("Wrote the outputs of {} to {}\n", counted(outcome.samples, "sample"), outcome.path);
}

std::string as_text(const InspectOutcome& outcome) {
  const ModelDescription& found = outcome.description;
  std::string text = fmt::format("{}: {}\n", outcome.path, fmt::join(found.forms, ", "));
  for (const auto& [kind, count] : found.activation_quantizers)
    text += fmt::format("Activations: {} of {}\n", counted(count, "tensor"), kind);
  text += fmt::format("Products: {} of {} as one integer op\n",
                      std::ranges::count(found.products, true, &ProductDescription::fuses), found.products.size());
  NodeGroups groups;
  for (const ProductDescription& product : found.products) {
    const std::string operands =
        fmt::format("input {}, weight {}, bias {}", product.input, product.weight, product.bias);
    groups[{product.op, product.fuses ? operands : operands + "; not one integer op: " + product.reason}].push_back(
        product.name);
  }
  return text + group_lines(groups);
}

std::string as_text(const BenchOutcome& outcome) {
  std::string text;
  for (const NodeTime& node : outcome.profile)
    text += fmt::format("{:9.3f} ms  {:<24} {:?}\n", node.milliseconds, node.op, node.name);
  return text + fmt::format("min {:.3f} ms, median {:.3f} ms ({}, {}, {})\n", outcome.min_ms, outcome.median_ms,
                            counted(outcome.runs, "run"), outcome.isa, counted(outcome.threads, "thread"));
}

}  // namespace qfuse::cli
