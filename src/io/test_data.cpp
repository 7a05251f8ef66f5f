#include "io/test_data.h"

#include <onnx/onnx_pb.h>
// The generated header needs the macros of the one above.
#include <onnx/onnx-data.pb.h>

#include "core/sequence.h"
#include "io/files.h"
#include "io/proto.h"

namespace qfuse::io {
namespace {

template <class Message>
Message parse(const std::string& bytes) {
  Message message;
  if (!message.ParseFromString(bytes)) fail_input("expected a serialized {}", std::string_view(message.GetTypeName()));
  return message;
}

Tensor read(const onnx::TensorProto& proto) {
  if (!is_numeric(proto)) fail_unsupported("only tensors of numbers are supported");
  return read_tensor(proto);
}

Tensor read(const onnx::SequenceProto& proto) {
  std::vector<Tensor> items;
  for (const auto& item : proto.tensor_values()) items.push_back(read(item));
  return make_sequence(std::move(items));
}

Tensor read(const onnx::OptionalProto& proto) {
  if (proto.has_sequence_value()) return read(proto.sequence_value());
  return proto.has_tensor_value() ? read(proto.tensor_value()) : Tensor{};
}

}  // namespace

Tensor load_test_value(const std::filesystem::path& path, const ir::Value& value) {
  return at_path(path, [&] {
    const std::string bytes = InputFile(path).read_all();
    const auto declared = parse<onnx::ValueInfoProto>(value.declaration.bytes);
    if (declared.type().has_sequence_type()) return read(parse<onnx::SequenceProto>(bytes));
    if (declared.type().has_optional_type()) return read(parse<onnx::OptionalProto>(bytes));
    return read(parse<onnx::TensorProto>(bytes));
  });
}

std::pair<std::string, Tensor> load_test_tensor(const std::filesystem::path& path) {
  const auto proto = parse<onnx::TensorProto>(InputFile(path).read_all());
  if (proto.data_type() == onnx::TensorProto::UNDEFINED) fail_input("expected a serialized tensor");
  return {proto.name(), read(proto)};
}

}  // namespace qfuse::io
