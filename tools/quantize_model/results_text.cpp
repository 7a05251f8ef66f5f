#include <fmt/ranges.h>

#include "results.h"
#include "text.h"

namespace qfuse::cli {

std::string as_text(const RunOutcome& outcome) {
  return fmt::format("Wrote the outputs of {} to {}\n", counted(outcome.samples, "sample"), outcome.path);
}

std::string as_text(const CalibrateOutcome& outcome) {
  return fmt::format("Wrote the statistics of {} to {}\n", counted(outcome.samples, "sample"), outcome.path);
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
