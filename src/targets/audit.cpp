#include "ir/tidy.h"
#include "targets/operands.h"
#include "targets/report.h"
#include "targets/target.h"

namespace qfuse::targets {
namespace {

std::string cure_text(Cure cure, const TargetSpec& spec) {
  std::string quantize = text("quantize-model FLOAT.onnx --data DATA --target {} -o OUT", spec.name);
  switch (cure) {
    case Cure::convert: return text("quantize-model convert FILE --target {} -o OUT", spec.name);
    case Cure::quantize: return quantize;
    case Cure::fix_shapes: return quantize + " --input-shape NAME=1x3x224x224";
    case Cure::export_again: return "export the float model without this op";
    case Cure::none: break;
  }
  return "none; qfuse leaves such a node in float too";
}

/// An integer layer counts in any domain, and loading checks the operands of only some.
void expect_operands(const ir::Node& node) {
  const ir::OpTraits* layer = integer_layer(node);
  if (layer && (!node.input(0) || !node.input(layer->positions().weight.values)))
    fail_input("{}: a required input is missing", node.label());
}

}  // namespace

void Report::add(std::string name, std::string op, const Problem& problem) {
  audit_.findings.push_back(
      {problem.fault, std::move(name), std::move(op), problem.reason, cure_text(problem.cure, spec_)});
}

void Report::judge_nodes(const ir::Graph& graph, Verdict (*judge)(const ir::Node&)) {
  ir::for_each_node(graph, [&](const ir::Node& node) {
    Verdict verdict;
    try {
      verdict = judge(node);
    } catch (...) {
      rethrow_in(node.label());
    }
    if (verdict && !verdict->is_meant) add(node.display_name(), node.attribute(kStoredOp, node.op()), *verdict);
    if (&node.graph() != &graph || !(is_layer(node) || integer_layer(node))) return;
    ++audit_.products;
    if (verdict && verdict->fault == Fault::in_float) ++audit_.float_products;
  });
}

Audit Report::finish() && {
  std::ranges::stable_sort(audit_.findings, {}, &Finding::fault);
  return std::move(audit_);
}

Audit audit(const ir::Model& model, Target target) {
  Report report(spec_of(target));
  ir::for_each_node(model.graph(), [](const ir::Node& node) { expect_operands(node); });
  ir::Model copy = model.clone();
  ir::rewrite(copy, {ir::lift_constant});
  report.spec().audit(copy, report);
  return std::move(report).finish();
}

}  // namespace qfuse::targets
