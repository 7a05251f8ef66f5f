// Writing a model. Weights go from their tensors straight to the file, so saving needs no second copy of them.
#include "core/memory.h"
#include "core/shape.h"
#include "io/files.h"
#include "io/onnx_file.h"
#include "io/proto.h"

namespace qfuse::io {
namespace {

namespace fs = std::filesystem;

/// ONNX recommends offsets on page boundaries, so that runtimes can map the file.
constexpr std::int64_t kExternalAlignment = 4096;

/// Takes bytes as an OutputFile does.
struct OutputBuffer {
  void write(const void* start, std::size_t size) {
    bytes.insert(bytes.end(), static_cast<const std::byte*>(start), static_cast<const std::byte*>(start) + size);
  }
  void write(std::string_view letters) { write(letters.data(), letters.size()); }

  std::vector<std::byte> bytes;
};

/// In parts, so that a mapped tensor is never in memory as a whole.
template <class Output>
void write_elements(const Tensor& tensor, Output& file) {
  constexpr std::size_t kPart = std::size_t{16} << 20;
  for (std::size_t done = 0; done < tensor.byte_size(); done += kPart) {
    const std::span part(tensor.bytes() + done, std::min(kPart, tensor.byte_size() - done));
    file.write(part.data(), part.size());
    release_pages(part);
  }
}

/// What precedes the `size` bytes of a string or message field in protobuf's encoding.
std::string field_header(int number, std::uint64_t size) {
  constexpr std::uint64_t kLengthDelimited = 2;
  std::string header;
  for (std::uint64_t value : {static_cast<std::uint64_t>(number) << 3 | kLengthDelimited, size}) {
    for (; value >= 0x80; value >>= 7) header += static_cast<char>(value | 0x80);
    header += static_cast<char>(value);
  }
  return header;
}

/// Fields may come in any order, so the graph goes last in the model, its initializers last in the graph, and their
/// elements last in each. Protobuf serializes everything else.
template <class Output>
void write_single_file(const ir::Model& model, Output& file) {
  std::unordered_map<onnx::TensorProto*, Tensor> held_back;
  onnx::ModelProto proto = export_model(model, [&](const Tensor& tensor, onnx::TensorProto& initializer) {
    describe_tensor(tensor, initializer);
    held_back[&initializer] = tensor;
  });
  std::vector<std::pair<std::string, Tensor>> initializers;
  std::uint64_t initializer_bytes = 0;
  for (onnx::TensorProto& initializer : *proto.mutable_graph()->mutable_initializer()) {
    const auto entry = held_back.extract(&initializer);
    const Tensor elements = entry ? entry.mapped() : Tensor{};
    std::string start = initializer.SerializeAsString();
    if (entry) start += field_header(onnx::TensorProto::kRawDataFieldNumber, elements.byte_size());
    start.insert(0, field_header(onnx::GraphProto::kInitializerFieldNumber, start.size() + elements.byte_size()));
    initializer_bytes += start.size() + elements.byte_size();
    initializers.emplace_back(std::move(start), elements);
  }
  // NOLINTNEXTLINE(bugprone-nondeterministic-pointer-iteration-order): each fills its own proto
  for (const auto& [in_subgraph, tensor] : held_back) write_tensor(tensor, *in_subgraph);
  proto.mutable_graph()->clear_initializer();
  const std::string graph = proto.graph().SerializeAsString();
  proto.clear_graph();

  file.write(proto.SerializeAsString());
  file.write(field_header(onnx::ModelProto::kGraphFieldNumber, graph.size() + initializer_bytes));
  file.write(graph);
  for (const auto& [start, elements] : initializers) {
    file.write(start);
    write_elements(elements, file);
  }
}

fs::path free_data_path(const fs::path& model_path) {
  std::error_code ignored;
  fs::path path = model_path.string() + ".data";
  for (int number = 1; fs::exists(path, ignored); ++number) path = text("{}.{}.data", model_path.string(), number);
  return path;
}

onnx::ModelProto export_with_external_data(const ir::Model& model, OutputFile& data, const std::string& location) {
  std::int64_t size = 0;
  return export_model(model, [&](const Tensor& tensor, onnx::TensorProto& proto) {
    if (tensor.byte_size() < kSmallestExternalBytes) return write_tensor(tensor, proto);
    const std::int64_t offset = round_up(size, kExternalAlignment);
    data.write(std::string(offset - size, '\0'));
    write_elements(tensor, data);
    size = offset + static_cast<std::int64_t>(tensor.byte_size());

    describe_tensor(tensor, proto);
    proto.set_data_location(onnx::TensorProto::EXTERNAL);
    const auto add_entry = [&](const char* key, const std::string& value) {
      auto& entry = *proto.add_external_data();
      entry.set_key(key);
      entry.set_value(value);
    };
    add_entry("location", location);
    add_entry("offset", std::to_string(offset));
    add_entry("length", std::to_string(tensor.byte_size()));
  });
}

}  // namespace

std::uint64_t saved_size(const ir::Model& model) {
  std::uint64_t large_constants = 0;
  const onnx::ModelProto rest = export_model(model, [&](const Tensor& tensor, onnx::TensorProto& proto) {
    if (tensor.byte_size() < kSmallestExternalBytes) return write_tensor(tensor, proto);
    describe_tensor(tensor, proto);
    constexpr std::size_t kMostFraming = 10;  // a tag and two lengths
    large_constants += tensor.byte_size() + kMostFraming;
  });
  return rest.ByteSizeLong() + large_constants;
}

std::vector<std::byte> encode_model(const ir::Model& model) {
  const std::uint64_t size = saved_size(model);
  if (size >= kLargestProto) fail_unsupported("a model of {} bytes needs external data, so save it to a file", size);
  OutputBuffer buffer;
  buffer.bytes.reserve(size);
  write_single_file(model, buffer);
  return std::move(buffer.bytes);
}

void save_model(const ir::Model& model, const fs::path& path, bool external_data) {
  OutputFile file(path);
  if (!external_data && saved_size(model) < kLargestProto) {
    write_single_file(model, file);
    return file.commit();
  }
  const fs::path data_path = free_data_path(path);
  OutputFile data(data_path, path);
  file.write(export_with_external_data(model, data, data_path.filename().string()).SerializeAsString());
  file.sync();
  data.commit();
  try {
    file.commit();
  } catch (...) {
    std::error_code ignored;
    fs::remove(data_path, ignored);
    throw;
  }
}

}  // namespace qfuse::io
