#include "prepare/static_shapes.h"

#include "core/convert.h"
#include "core/shape.h"
#include "core/suggest.h"
#include "data/samples.h"
#include "io/onnx_file.h"
#include "ir/known_shapes.h"
#include "ir/queries.h"
#include "runtime/fold_constants.h"

namespace qfuse::prepare {
namespace {

/// Each round lets inference get past the next Reshape or If.
void fold_shape_arithmetic(ir::Model& model) {
  for (bool changed = true; changed;) {
    const std::size_t before = ir::all_nodes(model.graph()).size();
    io::infer_types(model);
    ir::rewrite(model, {ir::fold_known_shape, runtime::fold_constants});
    changed = ir::inline_constant_ifs(model) || ir::all_nodes(model.graph()).size() != before;
  }
}

/// Where just one branch of an If can run on these shapes, makes that the condition, and says whether it found any.
/// Every run that succeeded before gives the same result, and runtimes would not load the other branch.
bool rule_out_misfit_branches(ir::Model& model, std::vector<std::string>& warnings) {
  auto open = ir::nodes_where(model.graph(), [](const ir::Node& node) {
    return node.is("If") && node.subgraphs().size() == 2 && !node.constant_input(0);
  });
  if (open.empty()) return false;
  std::unordered_map<const ir::Graph*, const ir::Node*> misfit_in;
  for (const ir::Node* misfit : io::find_misfits(model)) misfit_in.emplace(&misfit->graph(), misfit);
  const auto misfits = [&](const auto& branch) { return misfit_in.contains(branch.second.get()); };
  std::erase_if(open, [&](const ir::Node* node) { return std::ranges::count_if(node->subgraphs(), misfits) != 1; });
  for (const ir::Node* node : open) {
    const auto& [name, branch] = *std::ranges::find_if(node->subgraphs(), misfits);
    warnings.push_back(text("{} loses its {}, in which {} cannot take the fixed shapes. The other branch always runs.",
                            node->label(), name, misfit_in.at(branch.get())->label()));
    model.set_input(*node, 0, model.add_constant("condition", scalar_tensor(name != "then_branch")));
  }
  return !open.empty();
}

}  // namespace

InputShapes checked_shapes(const ir::Graph& graph, const InputShapes& given) {
  const std::vector<std::string> names = ir::value_names(graph.inputs());
  InputShapes shapes;
  for (const auto& [name, shape] : given) {
    if (name.empty() && names.size() != 1)
      fail_input("input-shape: the model has {} inputs, so name the one that you mean: {}", names.size(),
                 listed(names));
    const auto found = name.empty() ? names.begin() : std::ranges::find(names, name);
    if (found == names.end()) fail_input("input-shape: no input is named \"{}\"{}", name, suggestion(name, names));
    const ir::ValueType& type = graph.inputs()[found - names.begin()]->type;
    if (std::ranges::any_of(shape, [](std::int64_t size) { return size < 0; }) ||
        data::fitted_shape(type, shape) != shape) {
      fail_input("input-shape: input \"{}\" takes {}, not {}", *found,
                 data::dims_text(type.shape.value_or(std::vector<ir::Dim>{})), shape_text(shape));
    }
    if (!shapes.emplace(*found, shape).second) fail_input("input-shape: \"{}\" is given twice", *found);
  }
  return shapes;
}

const ir::Value* free_input(const ir::Graph& graph, const InputShapes& shapes) {
  const auto found = std::ranges::find_if(graph.inputs(), [&](const ir::Value* input) {
    return !ir::static_shape(*input) && !shapes.contains(input->name());
  });
  return found == graph.inputs().end() ? nullptr : *found;
}

std::vector<std::string> fix_shapes(ir::Model& model, const InputShapes& shapes) {
  for (const auto& [name, shape] : shapes) {
    std::vector<ir::Dim>& dims = model.edit(*model.find_value(name)).type.shape.emplace();
    for (const std::int64_t size : shape) dims.push_back({size});
  }
  std::vector<std::string> warnings;
  do fold_shape_arithmetic(model);
  while (rule_out_misfit_branches(model, warnings));
  const auto declare = [&](const ir::Values& values) {
    for (const ir::Value* value : values) {
      if (value && ir::static_shape(*value)) io::forget_declared_shape(model, *value);
    }
  };
  declare(model.graph().inputs());
  ir::for_each_node(model.graph(), [&](const ir::Node& node) { declare(node.outputs()); });
  return warnings;
}

}  // namespace qfuse::prepare
