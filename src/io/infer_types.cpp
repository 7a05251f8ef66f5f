// The types of values. ONNX's inference is applied to the IR through an outline.
#include "core/element_type.h"
#include "core/limits.h"
#include "io/guarded_inference.h"
#include "io/onnx_file.h"
#include "io/proto.h"
#include "ir/op_traits.h"
#include "ir/patterns.h"
#include "ir/queries.h"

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

void for_each_graph(onnx::GraphProto& graph, FunctionRef<void(onnx::GraphProto&)> visit) {
  visit(graph);
  for (auto& node : *graph.mutable_node()) {
    for (auto& attribute : *node.mutable_attribute()) {
      if (attribute.has_g()) for_each_graph(*attribute.mutable_g(), visit);
    }
  }
}

void clear_shapes(google::protobuf::RepeatedPtrField<onnx::ValueInfoProto>& infos) {
  for (auto& info : infos) {
    if (info.type().has_tensor_type()) info.mutable_type()->mutable_tensor_type()->clear_shape();
  }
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

/// Whether it is one of ONNX Runtime's ops, and has scales but none for its output.
bool gives_floats_of_integers(const ir::Node& node) {
  using enum ir::Operand::Role;
  const ir::OpTraits* traits = node.domain() == ir::kMicrosoft ? traits_of(node) : nullptr;
  const auto is_scale = [](ir::Operand operand) { return operand.role == scale || operand.role == block_scale; };
  return traits && std::ranges::any_of(traits->operands, is_scale) && !node.input(traits->positions().output.scale);
}

/// ONNX's inference stops at ONNX Runtime's ops, and the function body of a later op may need its inputs' types.
void add_types_of_scales(ir::Model& model) {
  ir::for_each_node(model.graph(), [&](const ir::Node& node) {
    if (!gives_floats_of_integers(node)) return;
    const auto scale = std::ranges::find_if(
        node.inputs(), [](const ir::Value* input) { return input && is_floating(input->type.element); });
    if (scale == node.inputs().end()) return;
    for (const ir::Value* output : node.outputs()) {
      if (output && output->type.element == ElementType::undefined)
        model.edit(*output).type.element = (*scale)->type.element;
    }
  });
}

/// The same holds for its transformer ops. A norm or a rotation keeps its input's type, and attention gives tokens.
bool add_types_of_transformer_ops(ir::Model& model) {
  bool added = false;
  ElementType element = ElementType::undefined;  // of the latest floats
  ir::for_each_node(model.graph(), [&](const ir::Node& node) {
    for (const ir::Value* input : node.inputs())
      element = input && is_floating(input->type.element) ? input->type.element : element;
    const bool is_skip_norm = node.is("SkipSimplifiedLayerNormalization", ir::kMicrosoft);
    const bool keeps_type =
        is_skip_norm || node.is("SimplifiedLayerNormalization") || node.is("RotaryEmbedding", ir::kMicrosoft);
    const bool gives_tokens = ir::is_fused_attention(node) || node.is("EmbedLayerNormalization", ir::kMicrosoft);
    if (!(keeps_type || gives_tokens) || !node.input(0)) return;
    const ir::ValueType type{element, gives_tokens ? std::vector<ir::Dim>(3) : node.input(0)->type.shape};
    for (const ir::Value* output : {node.output(), is_skip_norm ? node.output(3) : nullptr}) {
      if (!output) continue;
      ir::ValueType& known = model.edit(*output).type;
      added |= (known.element == ElementType::undefined && element != known.element) || (!known.shape && type.shape);
      if (known.element == ElementType::undefined) known.element = element;
      if (!known.shape) known.shape = type.shape;
    }
  });
  return added;
}

}  // namespace

void infer_types(ir::Model& model) {
  add_types_of_scales(model);
  run_inference(model);
  // A round gets past one such op on each path, unless its input's type plays no part.
  constexpr int kMostRounds = 4;
  for (int round = 0; round < kMostRounds && add_types_of_transformer_ops(model); ++round) run_inference(model);
  if (add_stated_ranks(model)) run_inference(model);
}

ShapesByName proven_shapes(const ir::Model& model) {
  onnx::ModelProto outline = export_outline(model);
  for_each_graph(*outline.mutable_graph(), [&](onnx::GraphProto& graph) {
    clear_shapes(*graph.mutable_value_info());
    clear_shapes(*graph.mutable_output());
    if (&graph != &outline.graph()) clear_shapes(*graph.mutable_input());
  });
  std::size_t symbols = 0;
  for (auto& input : *outline.mutable_graph()->mutable_input()) {
    if (!input.type().tensor_type().has_shape()) continue;
    for (auto& dim : *input.mutable_type()->mutable_tensor_type()->mutable_shape()->mutable_dim()) {
      if (!dim.has_dim_value() || dim.dim_value() < 0) dim.set_dim_param(text("free_{}", ++symbols));
    }
  }
  infer_computed_shapes(outline);
  ShapesByName shapes;
  for_each_graph(*outline.mutable_graph(), [&](const onnx::GraphProto& graph) {
    for (const auto* infos : {&graph.input(), &graph.value_info(), &graph.output()}) {
      for (const auto& info : *infos) {
        if (auto dims = read_type(info.type()).shape) shapes.emplace(info.name(), *std::move(dims));
      }
    }
  });
  return shapes;
}

void forget_declared_shape(ir::Model& model, const ir::Value& value) {
  onnx::ValueInfoProto info;
  if (!info.ParseFromString(value.declaration.bytes) || !info.type().has_tensor_type()) return;
  info.mutable_type()->mutable_tensor_type()->clear_shape();
  model.edit(value).declaration = {info.SerializeAsString()};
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

}  // namespace qfuse::io
