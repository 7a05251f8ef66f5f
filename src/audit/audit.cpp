#include "audit/audit.h"

#include "audit/operands.h"
#include "audit/report.h"
#include "graph/tidy.h"
#include "qdq/describe.h"

namespace qfuse::checks {
namespace {

std::string cure_text(Cure cure, const qdq::TargetSpec& spec) {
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

/// An integer product counts in any domain, and loading checks the operands of only some.
void expect_operands(const ir::Node& node) {
  const qdq::IntegerProduct* product = qdq::find_integer_product(node);
  if (product && (!node.input(0) || !node.input(product->weight)))
    fail_input("{}: a required input is missing", node.label());
}

}  // namespace

void Report::add(std::string name, std::string op, const Problem& problem) {
  audit_.findings.push_back(
      {problem.fault, std::move(name), std::move(op), problem.reason, cure_text(problem.cure, spec_)});
}

void Report::judge_nodes(const ir::Graph& graph, Verdict (*judge)(const ir::Node&, const qdq::TargetSpec&)) {
  ir::for_each_node(graph, [&](const ir::Node& node) {
    Verdict verdict;
    try {
      verdict = judge(node, spec_);
    } catch (...) {
      rethrow_in(node.label());
    }
    if (verdict) add(node.display_name(), node.attribute(kStoredOp, node.op()), *verdict);
    if (&node.graph() != &graph || !(is_product(node) || qdq::find_integer_product(node))) return;
    ++audit_.products;
    if (verdict && verdict->fault == Fault::in_float) ++audit_.float_products;
  });
}

Audit Report::finish() && {
  std::ranges::stable_sort(audit_.findings, {}, &Finding::fault);
  return std::move(audit_);
}

Audit audit(const ir::Model& model, Target target) {
  Report report(qdq::spec_of(target));
  ir::for_each_node(model.graph(), [](const ir::Node& node) { expect_operands(node); });
  ir::Model copy = model.clone();
  ir::rewrite(copy, {ir::lift_constant});
  switch (target) {
    case Target::onnxruntime: check_onnxruntime(copy, report); break;
    case Target::openvino: check_openvino(copy, report); break;
    case Target::tensorrt: check_tensorrt(copy, report); break;
    case Target::qnn: check_qnn(copy, report); break;
  }
  return std::move(report).finish();
}

}  // namespace qfuse::checks
