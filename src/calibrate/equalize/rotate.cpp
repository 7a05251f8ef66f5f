#include "calibrate/equalize/rotate.h"

#include "core/memory.h"
#include "qdq/layer.h"
#include "qdq/rotation.h"

namespace qfuse::calibrate {

Rescaled rotate(ir::Model& model, const Rotations& rotations) {
  Rescaled result;
  if (rotations.empty()) return result;
  std::map<std::tuple<const ir::Value*, const ir::Graph*, std::int64_t>, const ir::Value*> rotated_inputs;
  Rotations left = rotations;
  for (const qdq::Layer& layer : qdq::find_layers(model.graph())) {
    const auto entry = left.extract(layer.name());
    if (!entry) continue;
    const std::int64_t block = entry.mapped();
    if (!layer.is_matrix() || !layer.has_plain_channels() || block <= 0 ||
        block != qdq::rotation_block(layer.input_channels()))
      fail_input("{} cannot be rotated in blocks of {}", layer.node->label(), block);
    const ir::Value& input = layer.input();
    const ir::Value*& rotated = rotated_inputs[{&input, &layer.node->graph(), block}];
    ir::Patch patch;
    if (!rotated)
      rotated =
          patch.compute(input.name() + "_rotated", rotation_of(input, block, qdq::Turn::forth, patch), input.type);
    patch.set_input(*layer.node, 0, rotated);
    const Tensor weight = stored_like(layer.weight(), qdq::rotated_weight(layer.weight(), layer.layout.axis, block));
    patch.set_input(*layer.node, 1, patch.constant(layer.node->input(1)->name(), weight));
    const ir::Node* first = std::move(patch).apply(model, *layer.node);
    for (auto node = ir::Model::position_of(*first); &*node != layer.node; ++node) {
      result.new_nodes.push_back(node->display_name());
      result.values.insert(node->output()->name());
      if (!node->is("Shape")) result.origins[node->output()->name()] = input.name();
    }
  }
  if (!left.empty()) fail_input("the model has no layer named \"{}\"", left.begin()->first);
  model.compact();
  return result;
}

}  // namespace qfuse::calibrate
