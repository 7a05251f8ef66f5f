#include "io/onnx_file.h"
#include "io/proto.h"

namespace qfuse::io {
namespace {

onnx::ModelProto header_of(const ir::Model& model) {
  onnx::ModelProto header;
  ensure(header.ParseFromString(model.extras.bytes), "a model's extras are a ModelProto");
  return header;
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

}  // namespace qfuse::io
