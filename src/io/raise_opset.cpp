// Moves a model to a newer opset. ONNX's converter is of no use on a stranger's model: it infers shapes without our
// guards, and its time grows with the square of the nodes.
#include <onnx/defs/schema.h>

#include "io/onnx_file.h"
#include "io/proto.h"
#include "ir/queries.h"

namespace qfuse::io {
namespace {

void raise_if_defined(ir::Model& model, const ir::Node& node, std::int64_t to) {
  constexpr std::int64_t kFirstWithoutExperiments = 10;
  if (onnx::OpSchemaRegistry::Schema(node.op(), static_cast<int>(model.opset())))
    return ir::raise_node(model, node, to);
  // Otherwise it was written ahead of its opset, in its newest form.
  if (model.opset() < kFirstWithoutExperiments && !onnx::OpSchemaRegistry::Schema(node.op()))
    fail_unsupported("this op does not exist there");
}

}  // namespace

ir::Model raise_opset(const ir::Model& original, std::int64_t opset) {
  ensure(opset >= kOldestWorkingOpset, "no model is raised to an opset that the executor does not know");
  ir::Model model = original.clone();
  const auto nodes = ir::nodes_where(model.graph(), [](const ir::Node& node) { return node.domain().empty(); });
  try {
    for (const ir::Node* node : nodes) ir::at_node(*node, [&] { raise_if_defined(model, *node, opset); });
    model.opsets[""] = opset;
    model.compact();
    check_against_schemas(model);
  } catch (const Error& error) {
    fail_unsupported("the model cannot be converted from opset {} to {}: {}", original.opset(), opset, error.what());
  }
  infer_types(model);
  return model;
}

}  // namespace qfuse::io
