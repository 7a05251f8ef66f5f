#include "io/onnx_file.h"

#include <onnx/defs/parser.h>
#include <onnx/inliner/inliner.h>

#include <limits>

#include "core/shape.h"
#include "graph/fused_ops.h"
#include "io/files.h"
#include "io/proto.h"

namespace qfuse::io {
namespace {

namespace fs = std::filesystem;

constexpr std::uint64_t kLargestProto = std::numeric_limits<int>::max();

/// Smaller constants stay in the model, where shape inference can read them.
constexpr std::size_t kSmallestExternalBytes = 1024;

/// ONNX recommends offsets on page boundaries, so that runtimes can map the file.
constexpr std::int64_t kExternalAlignment = 4096;

onnx::ModelProto read_proto(const fs::path& path) {
  InputFile file(path);
  if (file.size() > kLargestProto)
    fail_input("expected an ONNX model, which is under 2 GB, found {} bytes", file.size());
  const std::string bytes = file.read_all();
  onnx::ModelProto proto;
  if (proto.ParseFromString(bytes) && proto.has_graph()) return proto;
  if (bytes.empty()) fail_input("expected an ONNX model, found an empty file");
  if (bytes.starts_with("PK"))
    fail_input("expected an ONNX model, found a zip archive, such as an .npz file or a checkpoint");
  if (bytes.starts_with("version https://git-lfs")) fail_input("expected an ONNX model, found a Git LFS pointer");
  fail_input("expected an ONNX model, found a file that is truncated or of another kind");
}

ir::Model prepare(onnx::ModelProto& proto, const fs::path& folder) {
  try {
    if (proto.functions_size() > 0) onnx::inliner::InlineLocalFunctions(proto, /*convert_version=*/true);
  } catch (const std::runtime_error& error) {
    fail_input("its local functions cannot be inlined: {}", error.what());
  }
  ir::Model model = import_model(proto, folder);
  model.opsets.try_emplace("", kOldestWorkingOpset);
  infer_types(model);
  const std::int64_t for_fused_ops = ir::opset_for_fused_ops(model.graph());
  const std::int64_t needed = std::max(kOldestWorkingOpset, for_fused_ops);
  if (model.opset() < needed) model = raise_opset(model, needed);
  if (for_fused_ops > 0) {
    ir::rewrite(model, {ir::expand_fused_op});
    infer_types(model);
  }
  return model;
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
    data.write(tensor.bytes(), tensor.byte_size());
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

ir::Model load_model(const fs::path& path) {
  try {
    onnx::ModelProto proto = read_proto(path);
    return prepare(proto, path.parent_path());
  } catch (...) {
    rethrow_in(path.string());
  }
}

ir::Model parse_model(const std::string& text) {
  onnx::ModelProto proto;
  const auto status = onnx::OnnxParser::Parse(proto, text.c_str());
  if (!status.IsOK()) fail_input("{}", status.ErrorMessage());
  return prepare(proto, {});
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

void save_model(const ir::Model& model, const fs::path& path, bool external_data) {
  OutputFile file(path);
  if (!external_data && saved_size(model) < kLargestProto) {
    file.write(export_model(model, [](const Tensor& tensor, onnx::TensorProto& proto) {
                 write_tensor(tensor, proto);
               }).SerializeAsString());
  } else {
    const fs::path data_path = free_data_path(path);
    OutputFile data(data_path);
    file.write(export_with_external_data(model, data, data_path.filename().string()).SerializeAsString());
    data.commit();
  }
  file.commit();
}

}  // namespace qfuse::io
