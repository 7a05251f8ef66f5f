#include "io/guarded_inference.h"
#include "io/onnx_file.h"
#include "io/proto.h"

namespace qfuse::io {
namespace {

/// Inference shows a node by its attributes alone, so this one holds the name of its first output.
constexpr char kMark[] = "qfuse.output";

void forget_shapes_and_mark_nodes(onnx::GraphProto& graph) {
  for (auto* infos : {graph.mutable_value_info(), graph.mutable_output()}) {
    for (auto& info : *infos) {
      if (info.type().has_tensor_type()) info.mutable_type()->mutable_tensor_type()->clear_shape();
    }
  }
  for (auto& node : *graph.mutable_node()) {
    bool has_subgraphs = false;
    for (auto& attribute : *node.mutable_attribute()) {
      if (attribute.has_g()) forget_shapes_and_mark_nodes(*attribute.mutable_g());
      has_subgraphs |= attribute.has_g();
    }
    if (has_subgraphs || node.output_size() == 0) continue;  // its faults are those of the nodes inside
    onnx::AttributeProto& mark = *node.add_attribute();
    mark.set_name(kMark);
    mark.set_type(onnx::AttributeProto::STRING);
    mark.set_s(node.output(0));
  }
}

bool knows_every_rank(const onnx::InferenceContext& node) {
  for (std::size_t index = 0; index < node.getNumInputs(); ++index) {
    const onnx::TypeProto* type = node.getInputType(index);
    if (type && !type->tensor_type().has_shape()) return false;
  }
  return true;
}

}  // namespace

std::vector<const ir::Node*> find_misfits(const ir::Model& model) {
  onnx::ModelProto outline = export_outline(model);
  forget_shapes_and_mark_nodes(*outline.mutable_graph());
  std::vector<const ir::Node*> misfits;
  infer_shapes(outline, [&](const onnx::InferenceContext& node) {
    const onnx::AttributeProto* mark = node.getAttribute(kMark);
    const ir::Value* output = mark && knows_every_rank(node) ? model.find_value(mark->s()) : nullptr;
    if (output && output->producer()) misfits.push_back(output->producer());
  });
  return misfits;
}

}  // namespace qfuse::io
