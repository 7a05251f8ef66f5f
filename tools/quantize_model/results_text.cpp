#include <fmt/ranges.h>

#include "results.h"
#include "text.h"

namespace qfuse::cli {
namespace {

using Findings = std::vector<const Finding*>;

/// In order of first appearance.
std::vector<Findings> grouped(const Findings& findings, std::string Finding::* key) {
  std::vector<Findings> groups;
  for (const Finding* finding : findings) {
    auto group = std::ranges::find_if(groups, [&](const Findings& each) { return each[0]->*key == finding->*key; });
    if (group == groups.end()) group = groups.emplace(group);
    group->push_back(finding);
  }
  return groups;
}

/// For findings with one reason.
std::string reason_lines(const Findings& findings) {
  constexpr std::size_t kMostOps = 6;
  std::vector<std::string_view> ops;
  for (const Findings& group : grouped(findings, &Finding::op)) ops.push_back(group[0]->op);
  if (ops.size() > kMostOps) {
    ops.resize(kMostOps);
    ops.emplace_back("...");
  }
  const Finding& first = *findings[0];
  std::string nodes = fmt::format("{} {:?}", first.op, first.name);
  if (findings.size() > 1) nodes += fmt::format(" and {} more", findings.size() - 1);
  if (ops.size() > 1) nodes += fmt::format(" ({})", fmt::join(ops, ", "));
  return fmt::format("  {}\n    {}\n", nodes, first.reason);
}

std::string fault_lines(const Audit& audit, Fault fault, std::string_view heading) {
  Findings findings;
  for (const Finding& finding : audit.findings) {
    if (finding.fault == fault) findings.push_back(&finding);
  }
  std::string text = findings.empty() ? fmt::format("{}: nothing\n", heading) : fmt::format("{}:\n", heading);
  for (const Findings& same_cure : grouped(findings, &Finding::cure)) {
    for (const Findings& same_reason : grouped(same_cure, &Finding::reason)) text += reason_lines(same_reason);
    text += fmt::format("  Cure: {}\n", same_cure[0]->cure);
  }
  return text;
}

}  // namespace

std::string as_text(const RunOutcome& outcome) {
  return fmt::format("Wrote the {} of {} to {}\n", outcome.written, counted(outcome.samples, "sample"), outcome.path);
}

std::string as_text(const InspectOutcome& outcome) {
  const ModelDescription& found = outcome.description;
  std::string text = fmt::format("{}: {}\n", outcome.path, fmt::join(found.forms, ", "));
  for (const auto& [kind, count] : found.activation_quantizers)
    text += fmt::format("Activations: {} of {}\n", counted(count, "tensor"), kind);
  text += fmt::format("Layers: {} of {} as one integer op\n",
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

std::string as_text(const AuditOutcome& outcome) {
  const Audit& found = outcome.audit;
  return fmt::format("{} on {}: {} of {} in float\n", outcome.path, name_of(found.target), found.float_products,
                     counted(found.products, "layer")) +
         fault_lines(found, Fault::refused, "Refused") + fault_lines(found, Fault::in_float, "In float") +
         fault_lines(found, Fault::saturates, "Saturates without VNNI");
}

std::string as_text(const BenchOutcome& outcome) {
  std::string text;
  for (const NodeTime& node : outcome.profile)
    text += fmt::format("{:9.3f} ms  {:<24} {:?}\n", node.milliseconds, node.op, node.name);
  return text + fmt::format("min {:.3f} ms, median {:.3f} ms ({}, {}, {})\n", outcome.min_ms, outcome.median_ms,
                            counted(outcome.runs, "run"), outcome.isa, counted(outcome.threads, "thread"));
}

}  // namespace qfuse::cli
