// Writing a model. Weights go from their tensors straight to the file, so saving needs no second copy of them.
#include <unistd.h>

#include "core/memory.h"
#include "core/shape.h"
#include "io/files.h"
#include "io/onnx_file.h"
#include "io/proto.h"

namespace qfuse::io {
namespace {

namespace fs = std::filesystem;

/// ONNX recommends offsets on page boundaries, so that runtimes can map the file. For the many small tensors of a
/// quantized model, that would add a percent to its size.
std::int64_t alignment_of(const Tensor& tensor) { return tensor.byte_size() >= std::size_t{1} << 20 ? 4096 : 64; }

/// Takes bytes as an OutputFile does.
struct ByteCounter {
  void write(const void*, std::size_t size) { bytes += size; }
  void write(std::string_view letters) { bytes += letters.size(); }

  std::uint64_t bytes = 0;
};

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

/// Fields may come in any order, so the initializers go last in the graph, and their elements last in each.
/// Protobuf serializes everything else.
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

  // OpenVINO knows an ONNX file by three different fields at its start, so those that repeat follow the graph.
  onnx::ModelProto head;
  head.set_ir_version(proto.ir_version());
  proto.clear_ir_version();
  file.write(head.SerializeAsString());
  file.write(field_header(onnx::ModelProto::kGraphFieldNumber, graph.size() + initializer_bytes));
  file.write(graph);
  for (const auto& [start, elements] : initializers) {
    file.write(start);
    write_elements(elements, file);
  }
  file.write(proto.SerializeAsString());
}

fs::path free_data_path(const fs::path& model_path) {
  std::error_code ignored;
  fs::path path = model_path.string() + ".data";
  for (int number = 1; fs::exists(path, ignored); ++number) path = text("{}.{}.data", model_path.string(), number);
  return path;
}

/// Whether it has one of the names that free_data_path() gives.
bool may_hold_data_of(const fs::path& file, const fs::path& model) {
  const fs::path stem = fs::path(file).replace_extension();
  const bool numbered = stem.extension().string().find_first_not_of(".0123456789") == std::string::npos;
  const auto is_model = [&](const fs::path& other) { return other.lexically_normal() == model.lexically_normal(); };
  return file.extension() == ".data" && (is_model(stem) || (numbered && is_model(fs::path(stem).replace_extension())));
}

/// Those that an earlier save_model() wrote for the model at the path, unless a copy of it in that folder needs them.
std::set<fs::path> own_data_files(const fs::path& model_path) {
  std::error_code ignored;
  std::set<fs::path> files = access(model_path.c_str(), R_OK) == 0 ? external_files(model_path) : std::set<fs::path>{};
  std::erase_if(files, [&](const fs::path& file) { return !may_hold_data_of(file, model_path); });
  if (files.empty()) return files;
  const fs::path folder = model_path.parent_path();
  for (const fs::directory_entry& entry : fs::directory_iterator(folder.empty() ? "." : folder, ignored)) {
    const std::string name = entry.path().filename().string();
    const bool may_be_copy = name.find(".onnx") != std::string::npos || name.starts_with(model_path.stem().string());
    if (!may_be_copy || name == model_path.filename() || name.ends_with(".data") || entry.is_symlink(ignored) ||
        !entry.is_regular_file(ignored))
      continue;
    try {
      for (const fs::path& needed : external_files(folder / name)) files.erase(needed);
    } catch (const InputError&) {
      return {};  // it may need any of them
    }
  }
  return files;
}

/// Shape inference reads lists such as a Split's sizes, and ONNX Runtime's does not look into external data.
bool may_give_shapes(const Tensor& tensor) {
  constexpr std::size_t kLongestList = 1 << 16;
  return tensor.type() == ElementType::int64 && tensor.rank() == 1 && tensor.size() <= kLongestList;
}

template <class Output>
std::string encode_with_external_data(const ir::Model& model, Output& data, const std::string& location) {
  std::int64_t size = 0;
  const auto store = [&](const Tensor& tensor, onnx::TensorProto& proto) {
    if (tensor.byte_size() < kSmallestExternalBytes || may_give_shapes(tensor)) return write_tensor(tensor, proto);
    const std::int64_t offset = round_up(size, alignment_of(tensor));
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
  };
  return export_model(model, store).SerializeAsString();
}

/// Saves it once more, with the data's usual name, if that is free by now. A rename would leave a moment in which the
/// model lacks its data, and onnx refuses a file with two links.
fs::path with_usual_name(const ir::Model& model, const fs::path& path, const fs::path& data_path) {
  fs::path usual = free_data_path(path);
  if (usual != path.string() + ".data") return data_path;
  try {
    save_with_data(model, path, usual);
  } catch (const InputError&) {
    return data_path;  // the model is whole as it is
  }
  std::error_code ignored;
  fs::remove(data_path, ignored);
  return usual;
}

}  // namespace

void save_with_data(const ir::Model& model, const fs::path& path, const fs::path& data_path) {
  OutputFile file(path), data(data_path, path);
  file.write(encode_with_external_data(model, data, data_path.filename().string()));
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

std::uint64_t most_saved_size(const ir::Model& model) {
  constexpr std::size_t kLongName = 48;
  ByteCounter data;
  const std::size_t graph = encode_with_external_data(model, data, std::string(kLongName, ' ')).size();
  return graph + data.bytes;
}

std::vector<std::byte> encode_model(const ir::Model& model) {
  const std::uint64_t size = saved_size(model);
  if (size >= kLargestProto) fail_unsupported("a model of {} bytes needs external data, so save it to a file", size);
  OutputBuffer buffer;
  buffer.bytes.reserve(size);
  write_single_file(model, buffer);
  return std::move(buffer.bytes);
}

std::optional<fs::path> save_model(const ir::Model& model, const fs::path& path, bool external_data) {
  OutputFile file(path);
  const std::set<fs::path> outdated = own_data_files(file.path());
  std::optional<fs::path> data_path;
  if (!external_data && saved_size(model) < kLargestProto) {
    write_single_file(model, file);
    file.commit();
  } else {
    data_path = free_data_path(file.path());
    save_with_data(model, file.path(), *data_path);
  }
  std::error_code ignored;
  for (const fs::path& earlier : outdated) {
    if (earlier != data_path) fs::remove(earlier, ignored);
  }
  return data_path ? std::optional(with_usual_name(model, file.path(), *data_path)) : std::nullopt;
}

}  // namespace qfuse::io
