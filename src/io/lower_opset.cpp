// Moves a model to an older opset. ONNX's converter lacks most downward steps, even for Relu, so this goes by the
// schemas: a node serves as it is if the older schema accepts it, except where an op's meaning changed.
#include <onnx/defs/schema.h>

#include "core/convert.h"
#include "core/shape.h"
#include "io/guarded_inference.h"
#include "io/onnx_file.h"
#include "io/proto.h"
#include "ir/queries.h"

namespace qfuse::io {
namespace {

/// Ops whose older version takes the same operands but means something else, and the opset of the change.
constexpr std::pair<std::string_view, std::int64_t> kChangedMeanings[] = {
    {"GroupNormalization", 21}, {"GridSample", 20}, {"DFT", 20}, {"RoiAlign", 16}, {"Resize", 11}};

/// Words that an attribute gained, which no schema lists.
struct NewMode {
  std::string_view op, attribute, word;
  std::int64_t since;
};

constexpr NewMode kNewModes[] = {{"Pad", "mode", "wrap", 19},
                                 {"Resize", "coordinate_transformation_mode", "half_pixel_symmetric", 19},
                                 {"ScatterElements", "reduction", "max", 18},
                                 {"ScatterElements", "reduction", "min", 18},
                                 {"ScatterND", "reduction", "max", 18},
                                 {"ScatterND", "reduction", "min", 18}};

void move_operands(ir::NodeSpec& node, std::int64_t opset) {
  for (const ir::MovedOperand& moved : ir::kMovedOperands) {
    if (node.op != moved.op || opset >= moved.since || node.inputs.size() != moved.input + 1) continue;
    if (const ir::Value* operand = node.inputs.back()) {
      if (!operand->constant()) fail_unsupported("its {} would have to be constant", moved.attribute);
      const Tensor& value = *operand->constant();
      node.attributes[moved.attribute] = value.type() == ElementType::float32 ? ir::Attribute(to_scalar<float>(value))
                                                                              : to_vector<std::int64_t>(value);
    }
    node.inputs.pop_back();
  }
}

bool has_default_value(const ir::Attribute& value, const onnx::AttributeProto& standard) {
  const auto equals = [&]<class T>(const T& expected) {
    return std::holds_alternative<T>(value) && std::get<T>(value) == expected;
  };
  return (standard.has_i() && equals(standard.i())) || (standard.has_f() && equals(standard.f())) ||
         (standard.has_s() && equals(standard.s()));
}

/// Before opset 11 an axis cannot count from the back, and before 13 Softmax and its kin flatten from their axis on.
void restate_axes(const ir::Node& node, ir::NodeSpec& spec, std::int64_t opset) {
  const std::optional<std::size_t> rank = node.input(0) ? node.input(0)->rank() : std::nullopt;
  if (opset < 13 && ir::is_any_of(node, {"Softmax", "LogSoftmax", "Hardmax"})) {
    const std::int64_t axis = node.integer("axis", -1);
    if (axis != -1 && rank != axis + 1) fail_unsupported("it would have to work on the last axis");
    spec.attributes["axis"] = axis;
  }
  if (opset >= 11) return;
  const auto restate = [&](std::int64_t& axis) {
    if (axis < 0 && (!rank || node.is("Unsqueeze"))) fail_unsupported("it has a negative axis");
    if (axis < 0) axis += static_cast<std::int64_t>(rank.value_or(0));
  };
  for (auto& [name, value] : spec.attributes) {
    if (name == "axis") restate(std::get<std::int64_t>(value));
    if (name == "axes") std::ranges::for_each(std::get<Shape>(value), restate);
  }
}

/// Before opset 18 a Split without sizes must divide its axis evenly, and before 13 a Resize needs all its inputs.
void add_implied_operands(ir::Model& model, const ir::Node& node, ir::NodeSpec& spec, std::int64_t opset) {
  if (node.is("Resize") && opset < 13) {
    spec.inputs.resize(std::max<std::size_t>(spec.inputs.size(), 3));
    std::replace(spec.inputs.begin(), spec.inputs.begin() + 3, static_cast<const ir::Value*>(nullptr),
                 model.add_constant("empty", Tensor(ElementType::float32, {0})));
  }
  if (!node.is("Split") || opset >= 18 || spec.attributes.erase("num_outputs") == 0) return;
  const auto& shape = node.input(0)->type.shape;
  const std::optional<std::int64_t> length =
      shape ? (*shape)[resolve_axis(node.integer("axis", 0), shape->size())].size : std::nullopt;
  if (!length) fail_unsupported("the length of its axis would have to be known");
  const Shape sizes = even_parts(*length, std::ssize(node.outputs()));
  spec.inputs = {node.input(0), model.add_constant("split", vector_tensor(sizes))};
}

ir::NodeSpec lowered(ir::Model& model, const ir::Node& node, std::int64_t to) {
  const std::int64_t from = model.opset();
  const onnx::OpSchema* newer = onnx::OpSchemaRegistry::Schema(node.op(), static_cast<int>(from));
  const onnx::OpSchema* older = onnx::OpSchemaRegistry::Schema(node.op(), static_cast<int>(to));
  if (!older || !newer) fail_unsupported("this op does not exist there");
  for (const auto& [op, since] : kChangedMeanings) {
    if (node.is(op) && to < since && from >= since) fail_unsupported("this op has another meaning there");
  }
  for (const auto& [op, attribute, word, since] : kNewModes) {
    if (node.is(op) && to < since && node.attribute<std::string>(attribute, "") == word)
      fail_unsupported("its {} \"{}\" came with opset {}", attribute, word, since);
  }
  ir::NodeSpec spec = node.spec();
  add_implied_operands(model, node, spec, to);
  move_operands(spec, to);
  restate_axes(node, spec, to);
  std::erase_if(spec.attributes, [&](const auto& attribute) {
    const auto& [name, value] = attribute;
    const auto described = newer->attributes().find(name);
    if (older->attributes().contains(name) || described == newer->attributes().end()) return false;
    return has_default_value(value, described->second.default_value);
  });
  return spec;
}

}  // namespace

ir::Model lower_opset(const ir::Model& original, std::int64_t opset) {
  ir::Model model = original.clone();
  const auto nodes = ir::nodes_where(
      model.graph(), [](const ir::Node& node) { return node.domain().empty() && node.subgraphs().empty(); });
  try {
    for (const ir::Node* node : nodes)
      ir::at_node(*node, [&] { model.insert_before(*node, lowered(model, *node, opset)); });
    model.opsets[""] = opset;
    model.prune();
    check_against_schemas(model);
    check_types(export_outline(model));
  } catch (const Error& error) {
    fail_unsupported("the model cannot be converted from opset {} to {}: {}", original.opset(), opset, error.what());
  }
  return model;
}

}  // namespace qfuse::io
