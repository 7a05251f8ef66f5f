#include "io/onnx_file.h"
#include "io/proto.h"

namespace qfuse::io {
namespace {

onnx::ModelProto header_of(const ir::Model& model) {
  onnx::ModelProto header;
  ensure(header.ParseFromString(model.extras.bytes), "a model's extras are a ModelProto");
  return header;
}

/// Whether the text names a line of a Python file, in any of the ways that Python and TorchScript do.
bool is_stack_trace(std::string_view words) {
  for (std::size_t at = 0; (at = words.find(".py", at)) != std::string_view::npos;) {
    at += 3;
    const std::string_view rest = words.substr(at);
    const bool numbered = rest.size() > 1 && (rest[0] == '(' || rest[0] == ':') && rest[1] >= '0' && rest[1] <= '9';
    if (numbered || rest.starts_with("\", line ")) return true;
  }
  return false;
}

}  // namespace

Metadata read_metadata(const ir::Model& model) {
  const onnx::ModelProto header = header_of(model);
  Metadata entries;
  for (const auto& entry : header.metadata_props()) entries.emplace(entry.key(), entry.value());
  return entries;
}

void add_metadata(ir::Model& model, Metadata entries) {
  if (entries.empty()) return;
  onnx::ModelProto header = header_of(model);
  for (const auto& entry : header.metadata_props()) entries.erase(entry.key());
  for (const auto& [key, value] : entries) {
    auto& entry = *header.add_metadata_props();
    entry.set_key(key);
    entry.set_value(value);
  }
  model.extras = {header.SerializeAsString()};
}

void drop_stack_traces(ir::Model& model) {
  ir::for_each_node(model.graph(), [&](const ir::Node& node) {
    if (!is_stack_trace(node.spec().extras.bytes)) return;
    onnx::NodeProto extras;
    ensure(extras.ParseFromString(node.spec().extras.bytes), "a node's extras are a NodeProto");
    if (is_stack_trace(extras.doc_string())) extras.clear_doc_string();
    auto& entries = *extras.mutable_metadata_props();
    entries.erase(
        std::remove_if(entries.begin(), entries.end(), [](const auto& entry) { return is_stack_trace(entry.value()); }),
        entries.end());
    model.set_extras(node, {extras.SerializeAsString()});
  });
}

}  // namespace qfuse::io
