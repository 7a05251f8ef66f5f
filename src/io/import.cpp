#include <onnx/defs/schema.h>

#include "io/onnx_file.h"
#include "io/proto.h"

namespace qfuse::io {
namespace {

std::string default_as_empty(const std::string& domain) { return domain == "ai.onnx" ? "" : domain; }

void verify(const onnx::OpSchema& schema, const onnx::NodeProto& node) {
  if (!schema.Deprecated()) {
    schema.Verify(node);
  } else if (node.input_size() < schema.min_input() || node.output_size() < schema.min_output() ||
             std::ranges::count(node.output(), "") > 0) {  // Verify() refuses a deprecated op, and files have them
    fail_input("it lacks an input or output");
  }
  const auto& formals = schema.inputs();
  for (int i = 0; i < node.input_size() && !formals.empty(); ++i) {
    const auto& formal = formals[std::min<std::size_t>(i, formals.size() - 1)];
    if (node.input(i).empty() && formal.GetOption() != onnx::OpSchema::Optional) fail_input("input {} is missing", i);
  }
}

class Importer {
 public:
  Importer(ir::Model& model, const std::filesystem::path& model_file) : model_(model), tensors_(model_file) {}

  void import_graph(onnx::GraphProto& proto, const ir::Graph& graph) {
    scopes_.emplace_back();
    import_initializers(proto);
    ir::Values inputs, outputs;
    for (const auto& input : proto.input()) {
      if (scopes_.back().contains(input.name())) continue;  // an initializer that is listed as an input too
      declare(*inputs.emplace_back(define(input.name())), input);
    }
    model_.set_graph_inputs(graph, std::move(inputs));
    // A subgraph may repeat a name, which then gets a suffix. The outer graph takes its names first, to keep them.
    std::unordered_map<std::string, const ir::Value*> results;
    for (const auto& node : proto.node()) {
      for (const std::string& name : node.output()) results[name] = name.empty() ? nullptr : model_.add_value(name);
    }
    for (const int index : topological_order(proto)) import_node(*proto.mutable_node(index), graph, results);
    for (const auto& info : proto.value_info()) {
      if (const auto found = scopes_.back().find(info.name()); found != scopes_.back().end())
        declare(*found->second, info);
    }
    for (const auto& output : proto.output()) declare(*outputs.emplace_back(result_of(graph, output.name())), output);
    model_.set_graph_outputs(graph, std::move(outputs));
    scopes_.pop_back();

    proto.clear_node();
    proto.clear_input();
    proto.clear_output();
    proto.clear_value_info();
    model_.edit(graph).extras = {proto.SerializeAsString()};
  }

 private:
  const ir::Value* define(const std::string& name, const ir::Value* value = nullptr) {
    if (name.empty()) fail_input("an input or initializer has no name");
    if (scopes_.back().contains(name)) fail_input("the value \"{}\" is defined twice", name);
    return scopes_.back()[name] = value ? value : model_.add_value(name);
  }

  const ir::Value* resolve(const std::string& name) const {
    for (auto scope = scopes_.rbegin(); scope != scopes_.rend(); ++scope) {
      if (const auto found = scope->find(name); found != scope->end()) return found->second;
    }
    fail_input("the value \"{}\" is used, but nothing defines it", name);
  }

  /// A subgraph that gives out a value from around it gets an Identity, so that each graph owns its outputs.
  const ir::Value* result_of(const ir::Graph& graph, const std::string& name) {
    const ir::Value* value = resolve(name);
    if (scopes_.back().contains(name)) return value;
    return model_.append_node(graph, {"Identity", {value}, {model_.add_value(name)}}).output();
  }

  void declare(const ir::Value& value, const onnx::ValueInfoProto& info) {
    ir::Value& target = model_.edit(value);
    if (!value.constant()) target.type = read_type(info.type());
    target.declaration = {info.SerializeAsString()};
  }

  /// Those that a Tensor cannot hold stay in the proto, and so in the graph's extras.
  void import_initializers(onnx::GraphProto& proto) {
    google::protobuf::RepeatedPtrField<onnx::TensorProto> initializers;
    initializers.Swap(proto.mutable_initializer());
    for (onnx::TensorProto& initializer : initializers) {
      onnx::TensorProto owned = std::move(initializer);
      try {
        define(owned.name(), is_numeric(owned) ? model_.add_constant(owned.name(), tensors_.read(owned)) : nullptr);
      } catch (...) {
        rethrow_in(text("initializer \"{}\"", owned.name()));
      }
      if (owned.data_type() <= onnx::TensorProto::UNDEFINED)
        fail_input("initializer \"{}\" has no element type", owned.name());
      if (!is_numeric(owned)) *proto.add_initializer() = owned;
    }
    for (const auto& sparse : proto.sparse_initializer()) define(sparse.values().name());
  }

  ir::Attribute read_attribute(onnx::AttributeProto& proto) {
    using Kind = onnx::AttributeProto;
    switch (proto.type()) {
      case Kind::INT: return proto.i();
      case Kind::FLOAT: return proto.f();
      case Kind::STRING: return proto.s();
      case Kind::INTS: return std::vector<std::int64_t>(proto.ints().begin(), proto.ints().end());
      case Kind::FLOATS: return std::vector<float>(proto.floats().begin(), proto.floats().end());
      case Kind::STRINGS: return std::vector<std::string>(proto.strings().begin(), proto.strings().end());
      case Kind::GRAPHS: fail_unsupported("the attribute {} is a list of graphs", proto.name());
      default: break;
    }
    if (proto.type() == Kind::TENSOR && is_numeric(proto.t())) return tensors_.read(*proto.mutable_t());
    return ir::Opaque{proto.SerializeAsString()};
  }

  /// After this, a standard node has its required inputs, outputs and attributes, which the rules rely on.
  void check_against_schema(const onnx::NodeProto& proto) const {
    if (!model_.opsets.contains(proto.domain()))
      fail_input("the model imports no opset of its domain \"{}\"", proto.domain());
    const auto opset = static_cast<int>(model_.opsets.at(proto.domain()));
    const onnx::OpSchema* schema = onnx::OpSchemaRegistry::Schema(proto.op_type(), opset, proto.domain());
    // ONNX Runtime's optimizer writes some ops, such as LayerNormalization, into opsets that do not have them yet.
    const auto newest = static_cast<int>(newest_opset());
    if (!schema) schema = onnx::OpSchemaRegistry::Schema(proto.op_type(), newest, proto.domain());
    try {
      if (schema) verify(*schema, proto);
    } catch (const std::runtime_error& error) {
      if (proto.domain().empty() && opset > newest)
        fail_unsupported("qfuse knows opsets up to {}: {}", newest, error.what());
      fail_input("{}", error.what());
    }
  }

  ir::NodeSpec read_node(onnx::NodeProto& proto) {
    check_against_schema(proto);
    ir::NodeSpec spec{.op = proto.op_type(), .domain = proto.domain(), .name = proto.name()};
    for (const std::string& name : proto.input()) spec.inputs.push_back(name.empty() ? nullptr : resolve(name));
    for (auto& attribute : *proto.mutable_attribute()) {
      if (!attribute.has_g()) spec.attributes[attribute.name()] = read_attribute(attribute);
    }
    onnx::NodeProto extras;
    if (proto.has_doc_string()) extras.set_doc_string(proto.doc_string());
    *extras.mutable_metadata_props() = proto.metadata_props();
    *extras.mutable_device_configurations() = proto.device_configurations();
    spec.extras = {extras.SerializeAsString()};
    return spec;
  }

  void import_node(onnx::NodeProto& proto, const ir::Graph& graph,
                   const std::unordered_map<std::string, const ir::Value*>& results) {
    proto.set_domain(default_as_empty(proto.domain()));
    try {
      const ir::Node& node = model_.append_node(graph, read_node(proto));
      for (auto& attribute : *proto.mutable_attribute()) {
        if (attribute.has_g()) import_graph(*attribute.mutable_g(), model_.add_subgraph(node, attribute.name()));
      }
      for (int i = 0; i < proto.output_size(); ++i) {
        model_.set_output(node, i,
                          proto.output(i).empty() ? nullptr : define(proto.output(i), results.at(proto.output(i))));
      }
    } catch (...) {
      rethrow_in(label_of(proto));
    }
  }

  ir::Model& model_;
  TensorReader tensors_;
  std::vector<std::unordered_map<std::string, const ir::Value*>> scopes_;
};

}  // namespace

std::int64_t newest_opset() { return onnx::OpSchemaRegistry::DomainToVersionRange::Instance().Map().at("").second; }

ir::ValueType read_type(const onnx::TypeProto& proto) {
  ir::ValueType type{static_cast<ElementType>(proto.tensor_type().elem_type())};
  if (!proto.tensor_type().has_shape()) return type;
  type.shape.emplace();
  for (const auto& dim : proto.tensor_type().shape().dim()) {
    // Some exporters write -1 for a dimension that is free.
    const bool known = dim.has_dim_value() && dim.dim_value() >= 0;
    type.shape->push_back({known ? std::optional(dim.dim_value()) : std::nullopt, dim.dim_param()});
  }
  return type;
}

ir::Model import_model(onnx::ModelProto& proto, const std::filesystem::path& model_file) {
  ir::Model model;
  for (const auto& opset : proto.opset_import()) model.opsets[default_as_empty(opset.domain())] = opset.version();
  Importer(model, model_file).import_graph(*proto.mutable_graph(), model.graph());
  proto.clear_graph();
  proto.clear_opset_import();
  model.extras = {proto.SerializeAsString()};
  return model;
}

void check_against_schemas(const ir::Model& model) {
  onnx::ModelProto outline = export_outline(model);
  import_model(outline, {});
}

}  // namespace qfuse::io
