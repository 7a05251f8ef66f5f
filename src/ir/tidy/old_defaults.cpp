#include "ir/rewrite.h"
#include "ir/tidy.h"

namespace qfuse::ir {
namespace {

/// Adds those of `defaults` that the node lacks.
Outcome with_defaults(const Node& node, Attributes defaults) {
  NodeSpec spec = node.spec();
  spec.attributes.merge(defaults);
  if (spec.attributes.size() == node.spec().attributes.size()) return no_match;
  return replacement_node(std::move(spec));
}

Outcome old_roi_align(const Node& node) {
  if (!node.is("RoiAlign")) return no_match;
  return with_defaults(node, {{"coordinate_transformation_mode", std::string("output_half_pixel")}});
}

Outcome old_dft(const Node& node) {
  return node.is("DFT") ? with_defaults(node, {{"axis", std::int64_t{1}}}) : no_match;
}

}  // namespace

void spell_out_old_defaults(Model& model) {
  if (model.opset() < 16) rewrite(model, {old_roi_align});
  if (model.opset() < 20) rewrite(model, {old_dft});
}

}  // namespace qfuse::ir
