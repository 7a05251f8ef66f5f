#include "qdq/layer.h"

#include "core/convert.h"
#include "core/memory.h"
#include "qdq/op_table.h"
#include "qdq/quantizer_nodes.h"

namespace qfuse::qdq {
namespace {

/// A MatMul on more than two axes has no Gemm form, so its bias stays in an Add.
std::optional<ir::Use> bias_add_of(const ir::Node& layer, const ir::WeightLayout& layout) {
  const ir::Node* add = layer.is("MatMul") ? layer.output()->sole_consumer() : nullptr;
  if (!add || !add->is("Add")) return std::nullopt;
  const std::size_t index = add->input(0) == layer.output() ? 1 : 0;
  const Tensor* bias = ir::float_constant(*add, index);
  if (!bias || bias->shape() != Shape{layout.channels} || !all_finite(*bias)) return std::nullopt;
  return ir::Use{add, index};
}

}  // namespace

std::int64_t Layer::input_channels() const {
  const Shape& shape = weight().shape();
  if (is_matrix()) return shape[layout.axis == 0 ? 1 : shape.size() - 2];
  return node->is("Conv") ? shape[1] * groups() : shape[0];
}

std::variant<Layer, std::string> match_layer(const ir::Node& node) {
  const Tensor* weight = node.constant_input(1);
  if (dequantize_of(node.input(1))) return "its second operand is quantized already, but its first is not";
  if (!weight)
    return node.constant_input(0) ? "its constant is on the left of an operand of unknown rank"
                                  : "it has no constant weight";
  if (weight->type() != ElementType::float32) return text("its weight is {}, not float32", weight->type());
  if (weight->size() == 0) return "its weight is empty";
  const std::optional<ir::WeightLayout> layout = ir::weight_layout(node, weight->shape());
  if (!layout) return "its weight has no axis of output channels";
  if (!all_finite(*weight))
    fail_input("{}: its weight \"{}\" holds NaN or infinity", node.label(), node.input(1)->name());
  release_pages(*weight);  // or checking a big model would pull all of it into memory
  if (!node.input(2)) return Layer{&node, *layout, bias_add_of(node, *layout)};
  const Tensor* bias = ir::float_constant(node, 2);
  if (!bias || bias->shape() != Shape{layout->channels}) return "its bias is not a constant with one value per channel";
  if (!all_finite(*bias)) return "its bias is not finite";
  return Layer{&node, *layout, ir::Use{&node, 2}};
}

std::vector<Layer> find_layers(const ir::Graph& graph) {
  std::vector<Layer> layers;
  ir::for_each_node(graph, [&](const ir::Node& node) {
    const OpSpec* row = find_spec(node);
    if (!row || row->role != Role::layer || row->obstacle_for(node)) return;
    const auto match = match_layer(node);
    if (const auto* layer = std::get_if<Layer>(&match)) layers.push_back(*layer);
  });
  return layers;
}

}  // namespace qfuse::qdq
