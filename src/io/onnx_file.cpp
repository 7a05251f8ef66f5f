#include "io/onnx_file.h"

#include <google/protobuf/io/zero_copy_stream_impl.h>
#include <onnx/defs/parser.h>
#include <onnx/inliner/inliner.h>

#include "graph/fused_ops.h"
#include "io/files.h"
#include "io/proto.h"

namespace qfuse::io {
namespace {

namespace fs = std::filesystem;

onnx::ModelProto read_proto(const fs::path& path) {
  InputFile file(path);
  if (file.size() > kLargestProto)
    fail_input("expected an ONNX model, which is under 2 GB, found {} bytes", file.size());
  // Parsed as it is read, so that the file's bytes are never in memory beside the weights.
  constexpr int kBufferBytes = 256 * 1024;
  google::protobuf::io::FileInputStream stream(file.descriptor(), kBufferBytes);
  onnx::ModelProto proto;
  const bool parsed = proto.ParseFromZeroCopyStream(&stream);
  if (stream.GetErrno() != 0) fail_input("cannot be read: {}", std::generic_category().message(stream.GetErrno()));
  if (parsed && proto.has_graph()) return proto;

  std::string bytes(std::min<std::uint64_t>(file.size(), 32), '\0');
  InputFile(path).read(bytes.data(), bytes.size());
  if (bytes.empty()) fail_input("expected an ONNX model, found an empty file");
  if (bytes.starts_with("PK"))
    fail_input("expected an ONNX model, found a zip archive, such as an .npz file or a checkpoint");
  if (bytes.starts_with("version https://git-lfs")) fail_input("expected an ONNX model, found a Git LFS pointer");
  fail_input("expected an ONNX model, found a file that is truncated or of another kind");
}

/// As an attribute, a weight would be copied by every pass of inference, and could not be saved as external data.
void lift_large_constants(ir::Model& model) {
  constexpr std::size_t kLargeBytes = std::size_t{1} << 20;
  bool lifted = false;
  ir::for_each_node(model.graph(), [&](const ir::Node& node) {
    if (!node.is("Constant") || node.spec().attributes.size() != 1 || !node.output()) return;
    const auto* tensor = std::get_if<Tensor>(&node.spec().attributes.begin()->second);
    if (!tensor || tensor->byte_size() < kLargeBytes) return;
    model.make_constant(*node.output(), *tensor);
    lifted = true;
  });
  if (lifted) model.compact();
}

ir::Model prepare(onnx::ModelProto& proto, const fs::path& folder) {
  try {
    if (proto.functions_size() > 0) onnx::inliner::InlineLocalFunctions(proto, /*convert_version=*/true);
  } catch (const std::runtime_error& error) {
    fail_input("its local functions cannot be inlined: {}", error.what());
  }
  ir::Model model = import_model(proto, folder);
  model.opsets.try_emplace("", kOldestWorkingOpset);
  lift_large_constants(model);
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

}  // namespace qfuse::io
