#include "quantize_results.h"

#include <fmt/format.h>

#include "json.h"
#include "text.h"

namespace qfuse::cli {
namespace {

std::string float_node_lines(const std::vector<FloatNode>& nodes) {
  if (nodes.empty()) return "Left in float: nothing\n";
  NodeGroups groups;
  for (const FloatNode& node : nodes) groups[{node.op, node.reason}].push_back(node.name);
  return "Left in float:\n" + group_lines(groups);
}

Json float_node_json(const FloatNode& node) { return {{"name", node.name}, {"op", node.op}, {"reason", node.reason}}; }

Json port_json(const IntegerPort& port) {
  return {{"name", port.name},
          {"direction", port.is_input ? "input" : "output"},
          {"type", name_of(port.type)},
          {"scale", port.scale},
          {"zero_point", port.zero_point}};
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

std::string as_json(const QuantizeOutcome& outcome) {
  const QuantizeReport& report = outcome.report;
  return document({{"path", outcome.path},
                   {"opset", report.opset},
                   {"samples", report.samples},
                   {"float_bytes", report.float_bytes},
                   {"quantized_bytes", report.quantized_bytes},
                   {"measured_samples", report.measured_samples},
                   {"outputs", array_of(report.outputs, output_json)},
                   {"quantized_products", report.quantized_products},
                   {"integer_share", report.integer_share},
                   {"float_nodes", array_of(report.float_nodes, float_node_json)},
                   {"integer_ports", array_of(report.integer_ports, port_json)},
                   {"warnings", report.warnings}});
}

}  // namespace qfuse::cli
