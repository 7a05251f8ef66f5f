#include "provider/graph_reader.h"

#include "core/element_type.h"

namespace qfuse::provider {
namespace {

ir::ValueType type_of(Ort::ConstValueInfo info) {
  const OrtTypeInfo* known = nullptr;
  if (!Ort::Status(Ort::GetApi().GetValueInfoTypeInfo(info, &known)).IsOK() || !known) return {};
  const Ort::ConstTypeInfo described{known};
  if (described.GetONNXType() != ONNX_TYPE_TENSOR) return {};
  const auto tensor = described.GetTensorTypeAndShapeInfo();
  ir::ValueType type{static_cast<ElementType>(tensor.GetElementType())};
  // This version of the interface gives no lengths both for a scalar and for an unknown rank.
  const std::vector<std::int64_t> lengths = tensor.GetShape();
  if (lengths.empty()) return type;
  auto& shape = type.shape.emplace();
  for (const std::int64_t length : lengths) shape.push_back({length < 0 ? std::nullopt : std::optional(length)});
  return type;
}

template <class T>
ir::Attribute single_value(Ort::ConstOpAttr attribute) {
  T value{};
  Ort::ThrowOnError(attribute.GetValue(value));
  return value;
}

template <class T>
ir::Attribute list_value(Ort::ConstOpAttr attribute) {
  std::vector<T> values;
  Ort::ThrowOnError(attribute.GetValueArray(values));
  return values;
}

/// Opaque for what no op of the executor takes.
ir::Attribute read_attribute(Ort::ConstOpAttr attribute) {
  try {
    switch (attribute.GetType()) {
      case ORT_OP_ATTR_INT: return single_value<std::int64_t>(attribute);
      case ORT_OP_ATTR_FLOAT: return single_value<float>(attribute);
      case ORT_OP_ATTR_STRING: return single_value<std::string>(attribute);
      case ORT_OP_ATTR_INTS: return list_value<std::int64_t>(attribute);
      case ORT_OP_ATTR_FLOATS: return list_value<float>(attribute);
      case ORT_OP_ATTR_STRINGS: return list_value<std::string>(attribute);
      case ORT_OP_ATTR_TENSOR: break;
      default: return ir::Opaque{};
    }
    Ort::Value tensor;
    Ort::ThrowOnError(attribute.GetTensorAttributeAsOrtValue(tensor));
    return borrowed_tensor(tensor.GetConst()).clone();
  } catch (const std::runtime_error&) {
    return ir::Opaque{};
  } catch (const Ort::Exception&) {
    return ir::Opaque{};
  }
}

class GraphReader {
 public:
  explicit GraphReader(Constants constants) : constants_(constants) {}

  ir::Model read(Ort::ConstGraph graph) && {
    for (const auto& [domain, version] : graph.GetOperatorSets()) model_.opsets[domain] = version;
    read_into(graph, model_.graph());
    return std::move(model_);
  }

 private:
  using Scope = std::unordered_map<std::string, const ir::Value*>;

  void read_into(Ort::ConstGraph source, const ir::Graph& graph) {
    scopes_.emplace_back();
    ir::Values inputs, outputs;
    for (const Ort::ConstValueInfo& initializer : source.GetInitializers()) {
      if (initializer.IsConstantInitializer()) define(initializer);
    }
    for (const Ort::ConstValueInfo& input : source.GetInputs()) {
      if (!input.IsConstantInitializer()) inputs.push_back(define(input));
    }
    for (const Ort::ConstNode& node : source.GetNodes()) read_node(node, graph);
    for (const Ort::ConstValueInfo& output : source.GetOutputs()) outputs.push_back(result_of(graph, output));
    if (scopes_.size() == 1) inputs.insert(inputs.end(), captured_.begin(), captured_.end());
    model_.set_graph_inputs(graph, std::move(inputs));
    model_.set_graph_outputs(graph, std::move(outputs));
    scopes_.pop_back();
  }

  void read_node(Ort::ConstNode source, const ir::Graph& graph) {
    ir::NodeSpec spec{.op = source.GetOperatorType(), .domain = source.GetDomain(), .name = source.GetName()};
    for (const Ort::ConstValueInfo& input : source.GetInputs()) spec.inputs.push_back(input ? resolve(input) : nullptr);
    const std::vector<Ort::AttrNameSubgraph> subgraphs = source.GetSubgraphs();
    for (const Ort::ConstOpAttr& attribute : source.GetAttributes()) {
      if (std::ranges::count(subgraphs, attribute.GetName(), &Ort::AttrNameSubgraph::attr_name) == 0)
        spec.attributes[attribute.GetName()] = read_attribute(attribute);
    }
    for (const Ort::ConstValueInfo& captured : source.GetImplicitInputs()) resolve(captured);
    const ir::Node& node = model_.append_node(graph, std::move(spec));
    for (const auto& [name, subgraph] : subgraphs) read_into(subgraph, model_.add_subgraph(node, name));
    std::size_t index = 0;
    for (const Ort::ConstValueInfo& output : source.GetOutputs())
      model_.set_output(node, index++, output ? define(output) : nullptr);
  }

  const ir::Value* new_value(Ort::ConstValueInfo info) {
    const ir::ValueType type = type_of(info);
    if (!info.IsConstantInitializer() || bits_of(type.element) == 0) return model_.add_value(info.GetName(), type);
    Ort::ConstValue stored;
    Ort::ThrowOnError(info.GetInitializer(stored));
    const Tensor tensor = borrowed_tensor(stored);
    return model_.add_constant(info.GetName(), constants_ == Constants::copied ? tensor.clone() : tensor);
  }

  const ir::Value* define(Ort::ConstValueInfo info) { return scopes_.back()[info.GetName()] = new_value(info); }

  const ir::Value* resolve(Ort::ConstValueInfo info) {
    const std::string name = info.GetName();
    for (auto scope = scopes_.rbegin(); scope != scopes_.rend(); ++scope) {
      if (const auto found = scope->find(name); found != scope->end()) return found->second;
    }
    const ir::Value* value = scopes_.front()[name] = new_value(info);
    if (!value->constant()) captured_.push_back(value);
    return value;
  }

  /// Each graph owns its outputs, so a subgraph that gives out a value from around it gets an Identity.
  const ir::Value* result_of(const ir::Graph& graph, Ort::ConstValueInfo output) {
    const ir::Value* value = resolve(output);
    if (scopes_.back().contains(output.GetName())) return value;
    return model_.append_node(graph, {"Identity", {value}, {model_.add_value(value->name(), value->type)}}).output();
  }

  Constants constants_;
  ir::Model model_;
  std::vector<Scope> scopes_;
  ir::Values captured_;
};

}  // namespace

ir::Model read_graph(Ort::ConstGraph graph, Constants constants) { return GraphReader(constants).read(graph); }

Tensor borrowed_tensor(Ort::ConstValue value) {
  const Ort::TensorTypeAndShapeInfo info = value.GetTensorTypeAndShapeInfo();
  return borrowed_tensor(static_cast<ElementType>(info.GetElementType()), info.GetShape(), value.GetTensorRawData());
}

Tensor borrowed_tensor(ElementType type, Shape shape, const void* elements) {
  // The host has no memory for an empty tensor.
  alignas(16) static std::byte nothing[16];
  auto* const bytes = static_cast<std::byte*>(const_cast<void*>(elements));
  return {type, std::move(shape), std::shared_ptr<std::byte>(std::shared_ptr<void>(), bytes ? bytes : nothing)};
}

}  // namespace qfuse::provider
