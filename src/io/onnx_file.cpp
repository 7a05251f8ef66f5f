#include "io/onnx_file.h"

#include <google/protobuf/io/zero_copy_stream_impl.h>
#include <onnx/defs/parser.h>
#include <onnx/inliner/inliner.h>

#include "core/limits.h"
#include "io/c_locale.h"
#include "io/files.h"
#include "io/proto.h"
#include "io/validation.h"
#include "ir/fused_ops.h"

namespace qfuse::io {
namespace {

namespace fs = std::filesystem;

/// Protobuf does not say why it failed, so this tries again with room for more levels.
bool is_nested_too_deeply(const fs::path& path) {
  constexpr int kDeepestMessage = 2000;
  const InputFile file(path);
  google::protobuf::io::FileInputStream stream(file.descriptor());
  google::protobuf::io::CodedInputStream coded(&stream);
  coded.SetRecursionLimit(kDeepestMessage);
  return onnx::ModelProto().ParseFromCodedStream(&coded) && coded.ConsumedEntireMessage();
}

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
  proto = {};
  if (!parsed && is_nested_too_deeply(path))
    fail_input("its subgraphs are nested deeper than the limit of {}", input_limits.graph_nesting);
  fail_input("expected an ONNX model, found a file that is truncated or of another kind");
}

void expect_no_external_data(const onnx::GraphProto& graph);

/// Bytes have no folder, and the working one is no place to look.
void expect_internal(const onnx::TensorProto& tensor) {
  if (tensor.data_location() == onnx::TensorProto::EXTERNAL)
    fail_input("\"{}\" is external data, so the model must be loaded from its file", tensor.name());
}

void expect_internal_sparse(const onnx::SparseTensorProto& tensor) {
  expect_internal(tensor.values());
  expect_internal(tensor.indices());
}

void expect_no_external_attribute(const onnx::NodeProto& node) {
  for (const auto& attribute : node.attribute()) {
    expect_internal(attribute.t());
    expect_internal_sparse(attribute.sparse_tensor());
    expect_no_external_data(attribute.g());
    std::ranges::for_each(attribute.tensors(), expect_internal);
    std::ranges::for_each(attribute.graphs(), expect_no_external_data);
  }
}

void expect_no_external_data(const onnx::GraphProto& graph) {
  std::ranges::for_each(graph.initializer(), expect_internal);
  std::ranges::for_each(graph.sparse_initializer(), expect_internal_sparse);
  std::ranges::for_each(graph.node(), expect_no_external_attribute);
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

bool is_standard(const std::string& domain) { return domain.empty() || domain == "ai.onnx"; }

void expect_unchanged(const google::protobuf::RepeatedPtrField<onnx::NodeProto>& nodes, std::int64_t own,
                      std::int64_t wanted) {
  for (const onnx::NodeProto& node : nodes) {
    if (is_standard(node.domain()) && ir::changes_between(node.op_type(), std::min(own, wanted), std::max(own, wanted)))
      fail_unsupported("{}: this op differs between its opset {} and the model's {}", label_of(node), own, wanted);
    for (const auto& attribute : node.attribute()) expect_unchanged(attribute.g().node(), own, wanted);
  }
}

/// ONNX lets a function have another opset than its model only if its ops are the same in both.
void share_opset(onnx::ModelProto& proto, onnx::FunctionProto& function) {
  const auto& imports = proto.opset_import();
  for (onnx::OperatorSetIdProto& own : *function.mutable_opset_import()) {
    if (!is_standard(own.domain())) continue;
    const auto found = std::ranges::find_if(imports, is_standard, &onnx::OperatorSetIdProto::domain);
    const std::int64_t wanted = (found == imports.end() ? *proto.add_opset_import() = own : *found).version();
    try {
      expect_unchanged(function.node(), own.version(), wanted);
    } catch (...) {
      rethrow_in(text("the function \"{}\"", function.name()));
    }
    own.set_version(wanted);
  }
}

void inline_functions(onnx::ModelProto& proto) {
  check_functions(proto);
  for (onnx::FunctionProto& function : *proto.mutable_functions()) share_opset(proto, function);
  try {
    onnx::inliner::InlineLocalFunctions(proto);
  } catch (const std::exception& error) {
    fail_input("its local functions cannot be inlined: {}", error.what());
  }
}

ir::Model prepare(onnx::ModelProto& proto, const fs::path& path) {
  const CLocale c_locale;
  if (proto.functions_size() > 0) inline_functions(proto);
  check_structure(proto);
  ir::Model model = import_model(proto, path);
  check_operands(model.graph());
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
  return at_path(path, [&] {
    onnx::ModelProto proto = read_proto(path);
    return prepare(proto, path);
  });
}

ir::Model decode_model(std::span<const std::byte> bytes) {
  if (bytes.size() > kLargestProto)
    fail_input("expected an ONNX model, which is under 2 GB, found {} bytes", bytes.size());
  onnx::ModelProto proto;
  if (!proto.ParseFromArray(bytes.data(), static_cast<int>(bytes.size())) || !proto.has_graph())
    fail_input("expected an ONNX model, found {} bytes that are truncated or of another kind", bytes.size());
  expect_no_external_data(proto.graph());
  for (const auto& function : proto.functions()) std::ranges::for_each(function.node(), expect_no_external_attribute);
  return prepare(proto, {});
}

ir::Model parse_model(const std::string& text) {
  onnx::ModelProto proto;
  const auto status = onnx::OnnxParser::Parse(proto, text.c_str());
  if (!status.IsOK()) fail_input("{}", status.ErrorMessage());
  return prepare(proto, {});
}

}  // namespace qfuse::io
