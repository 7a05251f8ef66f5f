#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/io/zero_copy_stream_impl.h>
#include <google/protobuf/wire_format_lite.h>
#include <onnx/onnx_pb.h>

#include "io/files.h"
#include "io/onnx_file.h"

namespace qfuse::io {
namespace {

namespace fs = std::filesystem;
using google::protobuf::internal::WireFormatLite;
using google::protobuf::io::CodedInputStream;

enum class Message { model, function, graph, node, attribute, sparse_tensor, tensor, external_entry };

struct Field {
  Message owner;
  int number;
  Message content;
};

/// The fields that lead from a model to its tensors' external data.
constexpr Field kFields[] = {
    {Message::model, onnx::ModelProto::kGraphFieldNumber, Message::graph},
    {Message::model, onnx::ModelProto::kFunctionsFieldNumber, Message::function},
    {Message::function, onnx::FunctionProto::kNodeFieldNumber, Message::node},
    {Message::graph, onnx::GraphProto::kNodeFieldNumber, Message::node},
    {Message::graph, onnx::GraphProto::kInitializerFieldNumber, Message::tensor},
    {Message::graph, onnx::GraphProto::kSparseInitializerFieldNumber, Message::sparse_tensor},
    {Message::node, onnx::NodeProto::kAttributeFieldNumber, Message::attribute},
    {Message::attribute, onnx::AttributeProto::kTFieldNumber, Message::tensor},
    {Message::attribute, onnx::AttributeProto::kTensorsFieldNumber, Message::tensor},
    {Message::attribute, onnx::AttributeProto::kGFieldNumber, Message::graph},
    {Message::attribute, onnx::AttributeProto::kGraphsFieldNumber, Message::graph},
    {Message::attribute, onnx::AttributeProto::kSparseTensorFieldNumber, Message::sparse_tensor},
    {Message::sparse_tensor, onnx::SparseTensorProto::kValuesFieldNumber, Message::tensor},
    {Message::sparse_tensor, onnx::SparseTensorProto::kIndicesFieldNumber, Message::tensor},
    {Message::tensor, onnx::TensorProto::kExternalDataFieldNumber, Message::external_entry}};

const Field* find_field(Message owner, std::uint32_t tag) {
  const auto* found = std::ranges::find_if(kFields, [&](const Field& field) {
    return field.owner == owner &&
           tag == WireFormatLite::MakeTag(field.number, WireFormatLite::WIRETYPE_LENGTH_DELIMITED);
  });
  return found == std::end(kFields) ? nullptr : found;
}

/// Returns false at a flaw. The stream limits the depth.
bool find_locations(CodedInputStream& stream, Message message, std::set<std::string>& locations) {
  if (message == Message::external_entry) {
    onnx::StringStringEntryProto entry;
    if (!entry.ParseFromCodedStream(&stream)) return false;
    if (entry.key() == "location") locations.insert(entry.value());
    return true;
  }
  while (const std::uint32_t tag = stream.ReadTag()) {
    const Field* field = find_field(message, tag);
    if (!field) {
      if (!WireFormatLite::SkipField(&stream, tag)) return false;
      continue;
    }
    int size = 0;
    if (!stream.ReadVarintSizeAsInt(&size)) return false;
    const auto [limit, depth_left] = stream.IncrementRecursionDepthAndPushLimit(size);
    if (depth_left < 0 || !find_locations(stream, field->content, locations)) return false;
    if (!stream.DecrementRecursionDepthAndPopLimit(limit)) return false;
  }
  return true;
}

}  // namespace

std::set<fs::path> external_files(const fs::path& model) {
  const InputFile file(model);
  google::protobuf::io::FileInputStream bytes(file.descriptor());
  CodedInputStream stream(&bytes);
  std::set<std::string> locations;
  find_locations(stream, Message::model, locations);
  std::set<fs::path> files;
  for (const std::string& location : locations) files.insert(model.parent_path() / location);
  return files;
}

}  // namespace qfuse::io
