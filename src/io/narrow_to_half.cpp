// Gives a model that was quantized in float32 its float16 back. Which operands share a type is in ONNX's schemas.
#include <onnx/defs/schema.h>

#include "core/convert.h"
#include "io/onnx_file.h"
#include "ir/queries.h"
#include "ir/tidy.h"

namespace qfuse::io {
namespace {

constexpr ElementType kWide = ElementType::float32, kHalf = ElementType::float16;

/// Finite values stay finite, as a mask must, and with `is_scale` positive ones stay positive.
Tensor halved(const Tensor& tensor, bool is_scale) {
  constexpr float kLargest = 65504, kSmallest = 0x1p-24F;
  Tensor bounded = tensor.clone();
  for (float& value : bounded.values<float>())
    value = std::isfinite(value) ? std::clamp(value, is_scale ? kSmallest : -kLargest, kLargest) : value;
  return converted(bounded, kHalf);
}

bool is_quantizer(const ir::Node& node) { return ir::is_any_of(node, {"QuantizeLinear", "DequantizeLinear"}); }

/// Under float16's normal numbers a scale would lose more than a step of its range.
bool has_tiny_scales(const ir::Node& quantizer) {
  constexpr float kLeast = 0x1p-16F;
  const Tensor* scales = quantizer.constant_input(1);
  return !scales || scales->size() == 0 || std::ranges::max(to_vector<float>(*scales)) < kLeast;
}

const onnx::OpSchema::FormalParameter& formal(const std::vector<onnx::OpSchema::FormalParameter>& all,
                                              std::size_t index) {
  return all[std::min(index, all.size() - 1)];
}

bool takes_half(const onnx::OpSchema::FormalParameter& operand) {
  return std::ranges::any_of(operand.GetTypes(), [](onnx::DataType type) { return *type == "tensor(float16)"; });
}

class Narrower {
 public:
  Narrower(ir::Model& model, const std::set<std::string>& wide) : model_(model), wide_(wide) {}

  void run() && {
    narrow(model_.graph());
    ir::rewrite(model_, {ir::drop_no_op});
    model_.prune();
  }

 private:
  static bool is_float(const ir::Value* value) {
    return value && (value->type.element == kWide || value->type.element == kHalf);
  }

  /// Null for a node that stays as it is: one with subgraphs, or with operands of which nothing is known.
  const onnx::OpSchema* schema_of(const ir::Node& node) const {
    const auto is_unknown = [](const ir::Value* value) {
      return value && value->type.element == ElementType::undefined;
    };
    if (!node.domain().empty() || !node.subgraphs().empty() || std::ranges::any_of(node.inputs(), is_unknown) ||
        std::ranges::any_of(node.outputs(), is_unknown))
      return nullptr;
    return onnx::OpSchemaRegistry::Schema(node.op(), static_cast<int>(model_.opset()));
  }

  bool must_stay_wide(const ir::Value* result) const {
    return result && result->type.element == kWide && (wide_.contains(result->name()) || result->is_graph_output());
  }

  bool computes_in_half(const ir::Node& node) const {
    if (!schema_of(node) ||
        std::ranges::any_of(node.outputs(), [&](const ir::Value* each) { return must_stay_wide(each); }))
      return false;
    if (is_quantizer(node) && has_tiny_scales(node)) return false;
    // A runtime fuses a DQ only with a reader of its own type.
    if (node.is("DequantizeLinear"))
      return std::ranges::any_of(node.output()->uses(),
                                 [&](const ir::Use& use) { return computes_in_half(*use.node); });
    if (std::ranges::any_of(node.outputs(), is_float)) return true;
    return std::ranges::none_of(node.inputs(), [](const ir::Value* input) {
      return input && !input->constant() && input->type.element == kWide;
    });
  }

  const ir::Value* as_type(const ir::Value& value, ElementType type, const ir::Node& reader, bool is_scale) {
    if (value.type.element == type) return &value;
    const ir::Value*& other = others_[{&value, value.constant() ? nullptr : &reader.graph()}];
    if (other) return other;
    if (value.constant())
      return other = model_.add_constant(value.name(), type == kHalf ? halved(*value.constant(), is_scale)
                                                                     : converted(*value.constant(), type));
    other = model_.add_value(value.name() + "_cast", {type, value.type.shape});
    model_.insert_before(reader, {"Cast", {&value}, {other}, {{"to", static_cast<std::int64_t>(type)}}});
    return other;
  }

  void narrow_results(const ir::Node& node, const onnx::OpSchema& schema, const std::string& main_type) {
    for (std::size_t index = 0; index < node.outputs().size(); ++index) {
      const ir::Value* output = node.output(index);
      if (!output || output->type.element != kWide || formal(schema.outputs(), index).GetTypeStr() != main_type)
        continue;
      model_.edit(*output).type.element = kHalf;
      model_.edit(*output).declaration = {};
    }
    if (!node.output() || node.output()->type.element != kHalf) return;
    ir::Attributes attributes = node.spec().attributes;
    for (const char* name : {"to", "dtype"}) {
      if (schema.attributes().contains(name)) attributes[name] = static_cast<std::int64_t>(kHalf);
    }
    if (node.is("ConstantOfShape"))
      attributes["value"] = halved(converted(node.attribute("value", Tensor(kWide, {1})), kWide), false);
    model_.set_attributes(node, std::move(attributes));
  }

  void narrow(const ir::Node& node) {
    const onnx::OpSchema* schema = schema_of(node);
    const auto first_float = [](const ir::Values& values) {
      return static_cast<std::size_t>(std::ranges::find_if(values, is_float) - values.begin());
    };
    const std::size_t output = first_float(node.outputs()), input = first_float(node.inputs());
    const bool gives_floats = output < node.outputs().size();
    const onnx::OpSchema::FormalParameter* main = !schema                        ? nullptr
                                                  : gives_floats                 ? &formal(schema->outputs(), output)
                                                  : input < node.inputs().size() ? &formal(schema->inputs(), input)
                                                                                 : nullptr;
    const bool in_half = main && takes_half(*main) && computes_in_half(node);
    for (std::size_t index = 0; index < node.inputs().size(); ++index) {
      const ir::Value* operand = node.input(index);
      if (!is_float(operand) || (schema && ir::is_any_of(node, {"Cast", "Shape", "Size"}))) continue;
      const bool is_scale = is_quantizer(node) && index == 1;
      const bool follows = in_half && (is_scale || formal(schema->inputs(), index).GetTypeStr() == main->GetTypeStr());
      model_.set_input(node, index, as_type(*operand, follows ? kHalf : kWide, node, is_scale));
    }
    if (in_half) narrow_results(node, *schema, main->GetTypeStr());
    for (const auto& [name, subgraph] : node.subgraphs()) narrow(*subgraph);
  }

  void narrow(const ir::Graph& graph) {
    std::vector<const ir::Node*> nodes;
    for (const ir::Node& node : graph.nodes()) nodes.push_back(&node);
    for (const ir::Node* node : nodes) narrow(*node);
  }

  ir::Model& model_;
  const std::set<std::string>& wide_;
  std::map<std::pair<const ir::Value*, const ir::Graph*>, const ir::Value*> others_;  // each in the other type
};

}  // namespace

void narrow_to_half(ir::Model& model, const std::set<std::string>& wide) {
  if (model.opset() < kFirstHalfScaleOpset) model = raise_opset(model, kFirstHalfScaleOpset);
  model.compact();
  infer_types(model);
  Narrower(model, wide).run();
}

}  // namespace qfuse::io
