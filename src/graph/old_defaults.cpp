#include "graph/old_defaults.h"

#include "core/convert.h"
#include "graph/rewrite.h"

namespace qfuse::ir {
namespace {

constexpr char kMapping[] = "coordinate_transformation_mode";

/// Adds those of `defaults` that the node lacks.
Outcome with_defaults(const Node& node, Attributes defaults) {
  NodeSpec spec = node.spec();
  spec.attributes.merge(defaults);
  if (spec.attributes.size() == node.spec().attributes.size()) return no_match;
  return replacement_node(std::move(spec));
}

bool only_shrinks(const Node& resize) {
  const Tensor* scales = resize.constant_input(2);
  return scales && std::ranges::all_of(to_vector<float>(*scales), [](float scale) { return scale <= 1; });
}

/// ONNX Runtime rounds up where it shrinks an axis, and down where it enlarges one.
Outcome old_resize(const Node& node) {
  if (!node.is("Resize")) return no_match;
  return with_defaults(node, {{kMapping, std::string("asymmetric")},
                              {"nearest_mode", std::string(only_shrinks(node) ? "ceil" : "floor")}});
}

Outcome old_roi_align(const Node& node) {
  return node.is("RoiAlign") ? with_defaults(node, {{kMapping, std::string("output_half_pixel")}}) : no_match;
}

Outcome old_dft(const Node& node) {
  return node.is("DFT") ? with_defaults(node, {{"axis", std::int64_t{1}}}) : no_match;
}

}  // namespace

void restore_old_resize_mapping(Model& model) { rewrite(model, {old_resize}); }

void spell_out_old_defaults(Model& model) {
  if (model.opset() < 16) rewrite(model, {old_roi_align});
  if (model.opset() < 20) rewrite(model, {old_dft});
}

}  // namespace qfuse::ir
