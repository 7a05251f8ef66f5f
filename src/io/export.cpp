#include <unordered_set>

#include "io/proto.h"

namespace qfuse::io {
namespace {

using Store = FunctionRef<void(const Tensor&, onnx::TensorProto&)>;

/// Inference reads the elements of shapes, axes and pads, which are never longer than this.
constexpr std::size_t kLargestOutlinedConstant = 128;

template <class Message>
void restore(const ir::Opaque& opaque, Message& message) {
  ensure(message.ParseFromString(opaque.bytes), "what was serialized parses again");
}

struct AttributeWriter {
  using Kind = onnx::AttributeProto;

  void operator()(std::int64_t value) const { typed(Kind::INT).set_i(value); }
  void operator()(float value) const { typed(Kind::FLOAT).set_f(value); }
  void operator()(const std::string& value) const { typed(Kind::STRING).set_s(value); }
  void operator()(const Tensor& value) const { write_tensor(value, *typed(Kind::TENSOR).mutable_t()); }
  void operator()(const std::vector<std::int64_t>& all) const {
    typed(Kind::INTS).mutable_ints()->Assign(all.begin(), all.end());
  }
  void operator()(const std::vector<float>& all) const {
    typed(Kind::FLOATS).mutable_floats()->Assign(all.begin(), all.end());
  }
  void operator()(const std::vector<std::string>& all) const {
    typed(Kind::STRINGS).mutable_strings()->Assign(all.begin(), all.end());
  }
  void operator()(const ir::Opaque& value) const { restore(value, proto); }

  Kind& typed(Kind::AttributeType type) const {
    proto.set_type(type);
    return proto;
  }

  Kind& proto;
};

void write_shape(const std::vector<ir::Dim>& shape, onnx::TensorShapeProto& proto) {
  proto.Clear();
  for (const ir::Dim& dim : shape) {
    auto& out = *proto.add_dim();
    if (dim.size) {
      out.set_dim_value(*dim.size);
    } else if (!dim.symbol.empty()) {
      out.set_dim_param(dim.symbol);
    }
  }
}

/// The oldest IR version that may carry an opset.
std::int64_t ir_version_for(std::int64_t opset) {
  constexpr std::int64_t kFirstOpsetOf[] = {15, 19, 21, 23, 24, 25};  // IR versions 8, 9, and so on
  return 7 + std::ranges::count_if(kFirstOpsetOf, [&](std::int64_t first) { return opset >= first; });
}

/// The same for an element type, which an op of another domain may take at any opset.
std::int64_t ir_version_for(ElementType type) {
  constexpr int kFirstTypeOf[] = {17, 21, 23, 24, 25};  // IR versions 9, 10, and so on
  return 8 + std::ranges::count_if(kFirstTypeOf, [&](int first) { return static_cast<int>(type) >= first; });
}

class Exporter {
 public:
  /// Without `store` it writes an outline.
  Exporter(const ir::Model& model, const Store* store) : model_(model), store_(store) {}

  onnx::ModelProto run() {
    onnx::ModelProto proto;
    restore(model_.extras, proto);
    std::unordered_set<std::string> used_domains{""};
    ir::for_each_node(model_.graph(), [&](const ir::Node& node) { used_domains.insert(node.domain()); });
    for (const auto& [domain, version] : model_.opsets) {
      if (!used_domains.contains(domain)) continue;
      auto& opset = *proto.add_opset_import();
      opset.set_domain(domain);
      opset.set_version(version);
    }
    main_ = proto.mutable_graph();
    write_graph(model_.graph(), *main_);
    // A runtime refuses a version newer than itself, so the file claims none that it does not need.
    const std::int64_t needed = proto.configuration_size() > 0 ? proto.ir_version() : ir_version_for(newest_type_);
    proto.set_ir_version(std::max(std::min(proto.ir_version(), needed), ir_version_for(model_.opset())));
    return proto;
  }

 private:
  /// What the file declared stays as it was, symbols included. Inference only fills its gaps.
  void write_info(const ir::Value& value, onnx::ValueInfoProto& proto) const {
    restore(value.declaration, proto);
    proto.set_name(value.name());
    if (value.type.element == ElementType::undefined) return;
    auto& tensor = *proto.mutable_type()->mutable_tensor_type();
    tensor.set_elem_type(static_cast<int>(value.type.element));
    if (value.type.shape && (!store_ || !tensor.has_shape())) write_shape(*value.type.shape, *tensor.mutable_shape());
  }

  /// ONNX's inference stops at an op of another domain, and some later ops cannot be checked or expanded without it.
  /// Lengths are left out, since they would go stale when someone changes the batch size.
  static void write_type_and_rank(const ir::Value& value, onnx::ValueInfoProto& proto) {
    proto.set_name(value.name());
    auto& tensor = *proto.mutable_type()->mutable_tensor_type();
    tensor.set_elem_type(static_cast<int>(value.type.element));
    if (const auto rank = value.rank()) write_shape(std::vector<ir::Dim>(*rank), *tensor.mutable_shape());
  }

  /// A constant lives in the one graph that uses it, or else in the main graph.
  void write_constant(const ir::Value* value, const ir::Graph& graph, onnx::GraphProto& proto) {
    if (!value || !value->constant() || !written_.insert(value).second) return;
    const Tensor& tensor = *value->constant();
    newest_type_ = std::max(newest_type_, tensor.type());
    const bool local =
        std::ranges::all_of(value->uses(), [&](const ir::Use& use) { return &use.node->graph() == &graph; });
    if (!store_ && tensor.size() > kLargestOutlinedConstant && !value->is_graph_output()) {
      return write_info(*value, *main_->add_input());
    }
    const bool own_output = value->is_graph_output() && std::ranges::count(graph.outputs(), value) > 0;
    onnx::TensorProto& initializer =
        *(own_output || (local && !value->is_graph_output()) ? proto : *main_).add_initializer();
    initializer.set_name(value->name());
    store_ ? (*store_)(tensor, initializer) : write_tensor(tensor, initializer);
  }

  void write_node(const ir::Node& node, onnx::NodeProto& proto, std::unordered_set<std::string>& node_names) {
    restore(node.spec().extras, proto);
    proto.set_op_type(node.op());
    if (!node.domain().empty()) proto.set_domain(node.domain());
    if (!node.name().empty()) {
      // ONNX Runtime refuses a graph in which two nodes share a name.
      std::string name = node.name();
      while (!node_names.insert(name).second) name += text("_{}", node_names.size());
      proto.set_name(name);
    }
    for (const ir::Value* input : node.inputs()) proto.add_input(input ? input->name() : "");
    // The IR drops inputs that are left out at the end. A Loop alone must list them.
    while (node.is("Loop") && proto.input_size() < 2) proto.add_input("");
    for (const ir::Value* output : node.outputs()) proto.add_output(output ? output->name() : "");
    for (const auto& [name, value] : node.spec().attributes) {
      auto& attribute = *proto.add_attribute();
      std::visit(AttributeWriter{attribute}, value);
      attribute.set_name(name);
    }
    for (const auto& [name, subgraph] : node.subgraphs()) {
      auto& attribute = *proto.add_attribute();
      attribute.set_name(name);
      attribute.set_type(onnx::AttributeProto::GRAPH);
      write_graph(*subgraph, *attribute.mutable_g());
    }
  }

  void write_graph(const ir::Graph& graph, onnx::GraphProto& proto) {
    restore(graph.extras, proto);
    if (proto.name().empty()) proto.set_name("graph");
    for (const ir::Value* input : graph.inputs()) write_info(*input, *proto.add_input());
    for (const ir::Value* output : graph.outputs()) {
      write_constant(output, graph, proto);
      write_info(*output, *proto.add_output());
    }
    std::unordered_set<std::string> node_names;
    for (const ir::Node& node : graph.nodes()) {
      if (node.removed()) continue;
      for (const ir::Value* input : node.inputs()) write_constant(input, graph, proto);
      write_node(node, *proto.add_node(), node_names);
      for (const ir::Value* output : node.outputs()) {
        if (!output || output->is_graph_output()) continue;
        const bool inferred = !store_ && output->type.element != ElementType::undefined;
        if (inferred || !output->declaration.bytes.empty()) {
          write_info(*output, *proto.add_value_info());
        } else if (!node.domain().empty() && output->type.element != ElementType::undefined) {
          write_type_and_rank(*output, *proto.add_value_info());
        }
      }
    }
  }

  const ir::Model& model_;
  const Store* store_;
  onnx::GraphProto* main_ = nullptr;
  ElementType newest_type_ = ElementType::undefined;
  std::unordered_set<const ir::Value*> written_;
};

}  // namespace

onnx::ModelProto export_model(const ir::Model& model, Store store) { return Exporter(model, &store).run(); }

onnx::ModelProto export_outline(const ir::Model& model) { return Exporter(model, nullptr).run(); }

}  // namespace qfuse::io
