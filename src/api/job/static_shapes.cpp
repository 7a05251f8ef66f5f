#include "api/job/static_shapes.h"

#include "api/samples.h"
#include "core/convert.h"
#include "core/shape.h"
#include "core/suggest.h"
#include "io/declarations.h"
#include "io/onnx_file.h"
#include "runtime/fold_constants.h"

namespace qfuse::job {
namespace {

bool is_static(const ir::Value& value) {
  return value.type.shape &&
         std::ranges::all_of(*value.type.shape, [](const ir::Dim& dim) { return dim.size.has_value(); });
}

ir::Outcome fold_known_shape(const ir::Node& node) {
  if ((!node.is("Shape") && !node.is("Size")) || !is_static(*node.input(0))) return ir::no_match;
  Shape shape;
  for (const ir::Dim& dim : node.input(0)->type.shape.value_or(std::vector<ir::Dim>{}))
    shape.push_back(dim.size.value_or(0));
  const auto bound = [&, rank = std::ssize(shape)](const char* name, std::int64_t fallback) {
    const std::int64_t axis = node.integer(name, fallback);
    return shape.begin() + std::clamp<std::int64_t>(axis < 0 ? axis + rank : axis, 0, rank);
  };
  const auto start = bound("start", 0), end = std::max(start, bound("end", std::ssize(shape)));
  ir::Patch patch;
  patch.make_constant(*node.output(),
                      node.is("Size") ? scalar_tensor(element_count(shape)) : vector_tensor(Shape(start, end)));
  return patch;
}

/// An If on a constant -> the branch that it takes. The other one may not even fit the shapes.
ir::Outcome inline_constant_if(const ir::Node& node) {
  const Tensor* condition = node.is("If") ? node.constant_input(0) : nullptr;
  if (!condition || condition->size() != 1) return ir::no_match;
  const auto taken =
      std::ranges::find(node.subgraphs(), to_scalar<float>(*condition) != 0 ? "then_branch" : "else_branch",
                        &ir::Node::Subgraphs::value_type::first);
  if (taken == node.subgraphs().end()) return ir::no_match;
  ir::Patch patch;
  std::unordered_map<const ir::Value*, const ir::Value*> copies;
  const auto copy_of = [&](const ir::Value* value) { return copies.contains(value) ? copies.at(value) : value; };
  for (const ir::Node& inner : taken->second->nodes()) {
    if (inner.removed()) continue;
    if (!inner.subgraphs().empty()) return ir::Declined{"its branch has subgraphs"};
    ir::NodeSpec spec = inner.spec();
    std::ranges::transform(spec.inputs, spec.inputs.begin(), copy_of);
    for (const ir::Value*& output : spec.outputs) {
      if (output) output = copies.emplace(output, patch.value(output->name(), output->type)).first->second;
    }
    patch.add(std::move(spec));
  }
  for (std::size_t index = 0; index < node.outputs().size(); ++index) {
    if (node.output(index)) patch.replace(*node.output(index), *copy_of(taken->second->outputs().at(index)));
  }
  return patch;
}

std::size_t count_nodes(const ir::Graph& graph) {
  std::size_t count = 0;
  ir::for_each_node(graph, [&](const ir::Node&) { ++count; });
  return count;
}

}  // namespace

InputShapes checked_shapes(const ir::Graph& graph, const InputShapes& given) {
  std::vector<std::string> names;
  for (const ir::Value* input : graph.inputs()) names.push_back(input->name());
  InputShapes shapes;
  for (const auto& [name, shape] : given) {
    if (name.empty() && names.size() != 1)
      fail_input("input-shape: the model has {} inputs, so name the one that you mean: {}", names.size(),
                 listed(names));
    const auto found = name.empty() ? names.begin() : std::ranges::find(names, name);
    if (found == names.end()) fail_input("input-shape: no input is named \"{}\"{}", name, suggestion(name, names));
    const ir::ValueType& type = graph.inputs()[found - names.begin()]->type;
    if (std::ranges::any_of(shape, [](std::int64_t size) { return size < 0; }) || fitted_shape(type, shape) != shape) {
      fail_input("input-shape: input \"{}\" takes {}, not {}", *found,
                 dims_text(type.shape.value_or(std::vector<ir::Dim>{})), shape_text(shape));
    }
    if (!shapes.emplace(*found, shape).second) fail_input("input-shape: \"{}\" is given twice", *found);
  }
  return shapes;
}

const ir::Value* free_input(const ir::Graph& graph, const InputShapes& shapes) {
  const auto found = std::ranges::find_if(
      graph.inputs(), [&](const ir::Value* input) { return !is_static(*input) && !shapes.contains(input->name()); });
  return found == graph.inputs().end() ? nullptr : *found;
}

void fix_shapes(ir::Model& model, const InputShapes& shapes) {
  for (const auto& [name, shape] : shapes) {
    std::vector<ir::Dim>& dims = model.edit(*model.find_value(name)).type.shape.emplace();
    for (const std::int64_t size : shape) dims.push_back({size});
  }
  // A folded shape lets inference get past the next Reshape.
  for (std::size_t before = 0; std::exchange(before, count_nodes(model.graph())) != before;) {
    io::infer_types(model);
    ir::rewrite(model, {fold_known_shape, inline_constant_if, runtime::fold_constants});
  }
  const auto declare = [&](const ir::Values& values) {
    for (const ir::Value* value : values) {
      if (value && is_static(*value)) io::forget_declared_shape(model, *value);
    }
  };
  declare(model.graph().inputs());
  ir::for_each_node(model.graph(), [&](const ir::Node& node) { declare(node.outputs()); });
}

}  // namespace qfuse::job
