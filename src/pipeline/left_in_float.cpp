#include "pipeline/left_in_float.h"

#include "io/onnx_file.h"

namespace qfuse::pipeline {
namespace {

std::string key_of(const ir::Node& node) { return "qfuse.float:" + node.display_name(); }

}  // namespace

void record_float_nodes(ir::Model& model, std::span<const qdq::FloatNode> nodes) {
  io::Metadata entries;
  for (const auto& [node, reason] : nodes) {
    if (reason == kRelaxedReason || reason == kFloatWeightsReason || reason == kEqualizerReason)
      entries.emplace(key_of(*node), reason);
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
