#include "ir/known_shapes.h"

#include "core/convert.h"
#include "core/shape.h"
#include "ir/copy.h"
#include "ir/queries.h"
#include "ir/tidy.h"

namespace qfuse::ir {
namespace {

const Graph* taken_branch(const Node& node) {
  const Tensor* condition = node.is("If") ? node.constant_input(0) : nullptr;
  if (!condition || condition->size() != 1) return nullptr;
  const char* taken = to_scalar<bool>(*condition) ? "then_branch" : "else_branch";
  for (const auto& [name, branch] : node.subgraphs()) {
    if (name == taken && branch->inputs().empty() && branch->outputs().size() == node.outputs().size())
      return branch.get();
  }
  return nullptr;
}

Outcome drop_identity(const Node& node) { return node.is("Identity") ? drop_no_op(node) : no_match; }

}  // namespace

std::optional<Shape> static_shape(const Value& value) {
  if (!value.type.shape) return std::nullopt;
  Shape shape;
  for (const Dim& dim : *value.type.shape) {
    if (!dim.size) return std::nullopt;
    shape.push_back(*dim.size);
  }
  return shape;
}

Outcome fold_known_shape(const Node& node) {
  const std::optional<Shape> shape = node.is("Shape") || node.is("Size") ? static_shape(*node.input(0)) : std::nullopt;
  if (!shape) return no_match;
  const std::int64_t rank = std::ssize(*shape);
  const auto bound = [&](const char* name, std::int64_t fallback) {
    const std::int64_t axis = node.integer(name, fallback);
    return shape->begin() + std::clamp<std::int64_t>(axis < 0 ? axis + rank : axis, 0, rank);
  };
  const auto start = bound("start", 0), end = std::max(start, bound("end", rank));
  Patch patch;
  patch.make_constant(*node.output(),
                      node.is("Size") ? scalar_tensor(element_count(*shape)) : vector_tensor(Shape(start, end)));
  return patch;
}

bool inline_constant_ifs(Model& model) {
  const auto decided = nodes_where(model.graph(), [](const Node& node) { return taken_branch(node) != nullptr; });
  for (const Node* node : decided) {
    if (node->removed()) continue;
    inline_graph(*taken_branch(*node), model, *node, {}, Values(node->outputs()));
    model.remove_unused();
  }
  if (!decided.empty()) rewrite(model, {drop_identity});
  return !decided.empty();
}

}  // namespace qfuse::ir
