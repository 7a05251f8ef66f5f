#include <charconv>
#include <cstring>

#include "core/element_type.h"
#include "core/memory.h"
#include "core/shape.h"
#include "io/booleans.h"
#include "io/files.h"
#include "io/proto.h"

namespace qfuse::io {
namespace {

namespace fs = std::filesystem;

void expect_bytes(ElementType type, const Shape& shape, std::uint64_t found) {
  const std::uint64_t needed = byte_size_of(type, element_count(shape));
  if (needed != found) fail_input("{} {} needs {} bytes, found {}", type, shape_text(shape), needed, found);
}

std::uint64_t parse_count(const onnx::StringStringEntryProto& entry) {
  std::uint64_t count = 0;
  const char* const end = entry.value().data() + entry.value().size();
  const auto [next, error] = std::from_chars(entry.value().data(), end, count);
  if (error != std::errc{} || next != end)
    fail_input("its external {} \"{}\" is no number", entry.key(), entry.value());
  return count;
}

bool has_part(const fs::path& path, const char* part) { return std::ranges::count(path, fs::path(part)) > 0; }

/// A symbolic link may lead to where the model's own does, or from a Hugging Face snapshot to the cache's blobs.
fs::path external_file(const fs::path& model_file, const fs::path& location) {
  if (model_file.empty()) fail_input("it is external data, which only a model's file can have");
  if (location.empty() || location.has_root_path() || has_part(location, ".."))
    fail_input("its external data must lie in the model's folder, not at \"{}\"", location.string());
  fs::path path = model_file.parent_path() / location.lexically_normal();
  std::error_code error;
  const fs::path target = fs::canonical(path, error);
  if (error) return path;  // opening it tells why
  const fs::path folder = fs::canonical(fs::absolute(model_file, error).parent_path(), error);
  const bool inside = !error && belongs_to_folder(target, folder);
  if (!inside && (!lies_in(target, fs::canonical(model_file, error).parent_path()) || error)) {
    fail_input("its external data must lie in the model's folder, but \"{}\" is a link to {}", location.string(),
               target.string());
  }
  return path;
}

/// Each number of the field holds `size` bytes of the tensor in its low end.
template <class Field>
Tensor read_field(const Field& field, std::size_t size, ElementType type, const Shape& shape) {
  expect_bytes(type, shape, field.size() * size);
  Tensor tensor(type, shape);
  for (int i = 0; i < field.size(); ++i) std::memcpy(tensor.bytes() + i * size, field.data() + i, size);
  return tensor;
}

}  // namespace

bool is_numeric(const onnx::TensorProto& proto) { return bits_of(static_cast<ElementType>(proto.data_type())) != 0; }

Tensor TensorReader::read_external(const onnx::TensorProto& proto, ElementType type, const Shape& shape) {
  fs::path location;
  std::uint64_t offset = 0;
  const std::uint64_t size = byte_size_of(type, element_count(shape));
  for (const auto& entry : proto.external_data()) {
    if (entry.key() == "location") location = entry.value();
    if (entry.key() == "offset") offset = parse_count(entry);
    if (entry.key() == "length") expect_bytes(type, shape, parse_count(entry));
  }
  const fs::path path = external_file(model_file_, location);
  try {
    InputFile file(path);
    if (offset > file.size() || size > file.size() - offset) {
      fail_input("expected {} bytes at offset {}, but the file has {}", size, offset, file.size());
    }
    if (size >= kSmallestExternalBytes && offset % byte_size_of(type, 1) == 0) {
      auto& [bytes, mapped_size] = mapped_[path];
      if (!bytes || mapped_size != file.size()) bytes = map_bytes(file.descriptor(), mapped_size = file.size());
      if (bytes) return {type, shape, {bytes, bytes.get() + offset}};
    }
    Tensor tensor(type, shape);
    file.seek(offset);
    file.read(tensor.bytes(), size);
    return tensor;
  } catch (...) {
    rethrow_in(text("external data {}", path.string()));
  }
}

Tensor TensorReader::read(onnx::TensorProto& proto) { return with_true_as_one(read_stored(proto)); }

Tensor TensorReader::read_stored(onnx::TensorProto& proto) {
  const auto type = static_cast<ElementType>(proto.data_type());
  const Shape shape(proto.dims().begin(), proto.dims().end());
  if (proto.data_location() == onnx::TensorProto::EXTERNAL) return read_external(proto, type, shape);
  if (proto.has_raw_data()) {
    expect_bytes(type, shape, proto.raw_data().size());
    if (proto.raw_data().size() >= kSmallestExternalBytes) {
      const std::shared_ptr<std::string> owner(proto.release_raw_data());
      return {type, shape, {owner, reinterpret_cast<std::byte*>(owner->data())}};
    }
    Tensor tensor(type, shape);
    std::memcpy(tensor.bytes(), proto.raw_data().data(), tensor.byte_size());
    return tensor;
  }
  switch (type) {
    case ElementType::float32:
    case ElementType::complex64: return read_field(proto.float_data(), 4, type, shape);
    case ElementType::float64:
    case ElementType::complex128: return read_field(proto.double_data(), 8, type, shape);
    case ElementType::int64: return read_field(proto.int64_data(), 8, type, shape);
    case ElementType::uint32:
    case ElementType::uint64: return read_field(proto.uint64_data(), bytes_of(type), type, shape);
    default: return read_field(proto.int32_data(), byte_size_of(type, 1), type, shape);
  }
}

void describe_tensor(const Tensor& tensor, onnx::TensorProto& proto) {
  proto.set_data_type(static_cast<int>(tensor.type()));
  proto.mutable_dims()->Assign(tensor.shape().begin(), tensor.shape().end());
}

void write_tensor(const Tensor& tensor, onnx::TensorProto& proto) {
  describe_tensor(tensor, proto);
  proto.set_raw_data(tensor.bytes(), tensor.byte_size());
}

}  // namespace qfuse::io
