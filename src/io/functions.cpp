#include "io/functions.h"

#include <onnx/defs/schema.h>
#include <onnx/inliner/inliner.h>

#include "io/c_locale.h"
#include "io/onnx_file.h"
#include "io/proto.h"
#include "ir/copy.h"

namespace qfuse::io {
namespace {

constexpr char kScratchDomain[] = "qfuse.body";

/// A model of this node alone, whose inputs and outputs are those of the node that are present.
ir::Model isolated(const ir::Node& node, std::int64_t opset) {
  ir::Model model;
  model.opsets[""] = opset;
  ir::NodeSpec spec = node.spec();
  ir::Values inputs, outputs;
  const auto stand_in = [&](ir::Values& values, ir::Values& present, const char* name) {
    for (const ir::Value*& value : values) {
      if (!value) continue;
      const ir::Value* original = std::exchange(value, model.add_value(name, value->type));
      model.edit(*value).declaration = original->declaration;
      present.push_back(value);
    }
  };
  stand_in(spec.inputs, inputs, "input");
  stand_in(spec.outputs, outputs, "output");
  model.append_node(model.graph(), std::move(spec));
  model.set_graph_inputs(model.graph(), inputs);
  model.set_graph_outputs(model.graph(), outputs);
  return model;
}

/// A body may be written for a newer opset than its op is from. The executor takes nodes of any opset.
std::optional<onnx::FunctionProto> body_for(const onnx::OpSchema& schema, const onnx::ModelProto& model) {
  const onnx::NodeProto& node = model.graph().node(0);
  if (schema.HasContextDependentFunction()) {
    std::vector<onnx::TypeProto> types;
    const auto& inputs = model.graph().input();
    for (const std::string& name : node.input()) {
      const auto declared = std::ranges::find(inputs, name, &onnx::ValueInfoProto::name);
      types.push_back(declared == inputs.end() ? onnx::TypeProto{} : declared->type());
    }
    onnx::FunctionProto body;
    const int version = schema.context_dependent_function_opset_versions().back();
    if (schema.BuildContextDependentFunction(onnx::FunctionBodyBuildContextImpl(node, types), body, version))
      return body;
  }
  if (!schema.HasFunction()) return std::nullopt;
  return *schema.GetFunction(schema.function_opset_versions().back());
}

bool has_body(const onnx::OpSchema& schema) { return schema.HasFunction() || schema.HasContextDependentFunction(); }

/// Some ops, such as Selu, got their body only in a later version. Null if none has one.
const onnx::OpSchema* schema_with_body(const std::string& op, std::int64_t opset) {
  const onnx::OpSchema* own = onnx::OpSchemaRegistry::Schema(op, static_cast<int>(opset));
  if (!own || has_body(*own)) return own;
  const onnx::OpSchema* newest = onnx::OpSchemaRegistry::Schema(op);
  return newest && has_body(*newest) ? newest : nullptr;
}

std::optional<ir::Model> expanded(const ir::Node& node, const onnx::OpSchema& schema, std::int64_t opset) {
  ir::Model alone = isolated(node, opset);
  if (opset < schema.since_version()) alone = raise_opset(alone, schema.since_version());
  onnx::ModelProto proto =
      export_model(alone, [](const Tensor& tensor, onnx::TensorProto& out) { write_tensor(tensor, out); });
  onnx::NodeProto& call = *proto.mutable_graph()->mutable_node(0);
  for (const auto& [name, attribute] : schema.attributes()) {
    if (attribute.default_value.has_name() && !node.spec().attributes.contains(name))
      *call.add_attribute() = attribute.default_value;
  }
  std::optional<onnx::FunctionProto> body = body_for(schema, proto);
  if (!body) return std::nullopt;
  body->set_domain(kScratchDomain);
  call.set_domain(kScratchDomain);
  *proto.mutable_opset_import() = body->opset_import();
  *proto.add_functions() = *std::move(body);
  onnx::inliner::InlineLocalFunctions(proto);
  ir::Model model = import_model(proto, {});
  if (model.opset() < kOldestWorkingOpset) return raise_opset(model, kOldestWorkingOpset);
  infer_types(model);
  return model;
}

}  // namespace

bool expand_functions(ir::Model& model, FunctionRef<bool(const ir::Node&)> native) {
  const CLocale c_locale;
  std::vector<std::pair<const ir::Node*, const onnx::OpSchema*>> calls;
  ir::for_each_node(model.graph(), [&](const ir::Node& node) {
    if (!node.domain().empty() || !node.subgraphs().empty() || native(node)) return;
    if (const onnx::OpSchema* schema = schema_with_body(node.op(), model.opset())) calls.emplace_back(&node, schema);
  });
  for (const auto& [call, schema] : calls) {
    const ir::Node& node = *call;
    std::optional<ir::Model> body;
    try {
      body = expanded(node, *schema, model.opset());
    } catch (const std::exception& error) {
      fail_unsupported("{}: its function body cannot be built: {}", node.label(), error.what());
    }
    if (!body) continue;
    expand_functions(*body, native);
    ir::Values inputs = node.inputs(), outputs = node.outputs();
    std::erase(inputs, nullptr);
    std::erase(outputs, nullptr);
    ir::inline_graph(body->graph(), model, node, inputs, outputs);
    model.remove(node);
  }
  // A copy leaves out the removed nodes and nothing else. compact() would also drop an input that a body ignores.
  if (!calls.empty()) model = model.clone();
  return !calls.empty();
}

std::vector<StandardOp> standard_ops() {
  std::vector<StandardOp> ops;
  for (const onnx::OpSchema& schema : onnx::OpSchemaRegistry::get_all_schemas()) {
    if (schema.domain().empty() && !schema.Deprecated()) ops.push_back({schema.Name(), has_body(schema)});
  }
  std::ranges::sort(ops, {}, &StandardOp::name);
  return ops;
}

}  // namespace qfuse::io
