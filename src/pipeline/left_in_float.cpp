#include "pipeline/left_in_float.h"

#include <unordered_set>
#include "io/onnx_file.h"

namespace qfuse::pipeline {
namespace {

std::string key_of(const ir::Node& node) { return "qfuse.float:" + node.display_name(); }

}  // namespace

void record_float_nodes(ir::Model& model, const qdq::Placement& placement) {
  std::unordered_set<const ir::Node*> layers;
  for (const qdq::Layer& layer : placement.layers) layers.insert(layer.node);
  io::Metadata entries;
  for (const auto& [node, reason] : placement.float_nodes) {
    const bool is_own = reason == kRelaxedReason || reason == kFloatWeightsReason || reason == kFasterReason ||
                        reason == kEqualizerReason;
    if (is_own && !layers.contains(node)) entries.emplace(key_of(*node), reason);
  }
  io::add_metadata(model, std::move(entries));
}

qdq::Choices recorded_choices(const ir::Model& model) {
  const io::Metadata entries = io::read_metadata(model);
  qdq::Choices choices;
  ir::for_each_node(model.graph(), [&](const ir::Node& node) {
    if (const auto entry = entries.find(key_of(node)); entry != entries.end())
      choices[node.display_name()] = {Treatment::excluded, {}, entry->second, true};
  });
  return choices;
}

}  // namespace qfuse::pipeline
