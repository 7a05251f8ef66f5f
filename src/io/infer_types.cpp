// The onnx library's own passes, applied to the IR through an outline.
#include "core/element_type.h"
#include "core/limits.h"
#include "graph/old_defaults.h"
#include "io/guarded_inference.h"
#include "io/onnx_file.h"
#include "io/proto.h"

// Declared here because its header instantiates every adapter, which is slow to compile.
namespace onnx::version_conversion {
ModelProto ConvertVersion(const ModelProto& model, int target_version);  // NOLINT(readability-identifier-naming)
}

namespace qfuse::io {
namespace {

void copy_types(const onnx::GraphProto& graph, ir::Model& model) {
  for (const auto* infos : {&graph.value_info(), &graph.output()}) {
    for (const auto& info : *infos) {
      const ir::Value* value = model.find_value(info.name());
      if (value && value->producer()) model.edit(*value).type = read_type(info.type());
    }
  }
  for (const auto& node : graph.node()) {
    for (const auto& attribute : node.attribute()) {
      if (attribute.has_g()) copy_types(attribute.g(), model);
    }
  }
}

void widen_items(onnx::TypeProto& type) {
  if (type.has_sequence_type()) widen_items(*type.mutable_sequence_type()->mutable_elem_type());
  if (type.has_optional_type()) widen_items(*type.mutable_optional_type()->mutable_elem_type());
  if (is_half(static_cast<ElementType>(type.tensor_type().elem_type()))) {
    type.mutable_tensor_type()->set_elem_type(onnx::TensorProto::FLOAT);
  }
}

/// The converter passes these nodes on with another meaning.
void expect_convertible(const ir::Model& model) {
  ir::for_each_node(model.graph(), [&](const ir::Node& node) {
    if (node.is("Scan") && model.opset() < 9) fail_unsupported("{} has a batch axis", node.label());
    if (!node.is("Hardmax") || model.opset() >= 13) return;
    const std::int64_t axis = node.integer("axis", 1);
    if (axis != -1 && node.input(0)->rank() != axis + 1) fail_unsupported("{} spans several axes", node.label());
  });
}

/// The converter's messages start with its own source file and a failed assertion.
std::string_view cause_of(const std::exception& error) {
  const std::string_view message = error.what(), marker = "failed: ";
  const std::size_t at = message.find(marker);
  return at == std::string_view::npos ? message : message.substr(at + marker.size());
}

void run_inference(ir::Model& model) {
  onnx::ModelProto outline = export_outline(model);
  infer_shapes(outline);
  copy_types(outline.graph(), model);
}

/// The rank that a node gives its output whatever its input's shape is.
std::optional<std::int64_t> stated_rank(const ir::Node& node) {
  if (node.is("Transpose") && node.spec().attributes.contains("perm")) return node.attribute("perm", Shape{}).size();
  if (!node.is("Reshape") || !node.input(1)) return std::nullopt;
  const auto& shape = node.input(1)->type.shape;
  return shape && shape->size() == 1 && shape->front().size <= input_limits.tensor_rank ? shape->front().size
                                                                                        : std::nullopt;
}

/// ONNX's inference loses the rank at a Reshape to a computed shape, which is how exporters split attention heads.
bool add_stated_ranks(ir::Model& model) {
  bool added = false;
  ir::for_each_node(model.graph(), [&](const ir::Node& node) {
    const ir::Value* output = node.output();
    if (!output || output->type.shape || output->type.element == ElementType::undefined) return;
    if (const std::optional<std::int64_t> rank = stated_rank(node)) {
      model.edit(*output).type.shape.emplace(*rank);
      added = true;
    }
  });
  return added;
}

}  // namespace

void infer_types(ir::Model& model) {
  run_inference(model);
  if (add_stated_ranks(model)) run_inference(model);
}

void widen_declarations(ir::Model& model) {
  const auto widen = [&](const ir::Values& values) {
    for (const ir::Value* value : values) {
      onnx::ValueInfoProto info;
      if (!value || value->type.element != ElementType::undefined || value->declaration.bytes.empty()) continue;
      if (std::ranges::count(model.graph().outputs(), value) > 0 || !info.ParseFromString(value->declaration.bytes))
        continue;
      if (info.has_type()) widen_items(*info.mutable_type());
      model.edit(*value).declaration = {info.SerializeAsString()};
    }
  };
  ir::for_each_node(model.graph(), [&](const ir::Node& node) {
    widen(node.outputs());
    for (const auto& [name, subgraph] : node.subgraphs()) widen(subgraph->inputs());
  });
}

ir::Model raise_opset(const ir::Model& model, std::int64_t opset) {
  try {
    expect_convertible(model);
    onnx::ModelProto converted =
        onnx::version_conversion::ConvertVersion(export_outline(model), static_cast<int>(opset));
    ir::Model result = import_model(converted, {}, &model);
    if (model.opset() < 11) ir::restore_old_resize_mapping(result);
    infer_types(result);
    return result;
  } catch (const std::exception& error) {
    fail_unsupported("the model cannot be converted from opset {} to {}: {}", model.opset(), opset, cause_of(error));
  }
}

}  // namespace qfuse::io
