// Between the IR and protobuf. Private to this module.
#pragma once

#include <onnx/onnx_pb.h>

#include <filesystem>
#include <limits>

#include "ir/ir.h"

namespace qfuse::io {

/// Makes tensors of protos. External data is mapped, each file once, and the tensors share the mapping.
class TensorReader {
 public:
  /// External data is looked for beside `model_file`, and refused if that is empty.
  explicit TensorReader(std::filesystem::path model_file) : model_file_(std::move(model_file)) {}

  /// May take the proto's elements away, to spare a copy.
  Tensor read(onnx::TensorProto& proto);

 private:
  Tensor read_stored(onnx::TensorProto& proto);
  Tensor read_external(const onnx::TensorProto& proto, ElementType type, const Shape& shape);

  std::filesystem::path model_file_;
  std::map<std::filesystem::path, std::pair<std::shared_ptr<std::byte>, std::uint64_t>> mapped_;  // with their sizes
};

inline Tensor read_tensor(onnx::TensorProto proto) { return TensorReader({}).read(proto); }

inline constexpr std::uint64_t kLargestProto = std::numeric_limits<int>::max();

/// Smaller constants stay in the model, where shape inference can read them, and are simply copied.
inline constexpr std::size_t kSmallestExternalBytes = 1024;

/// Whether a Tensor can hold it: strings and unknown types stay serialized.
bool is_numeric(const onnx::TensorProto& proto);

/// Writes the type and shape, and then the elements.
void describe_tensor(const Tensor& tensor, onnx::TensorProto& proto);
void write_tensor(const Tensor& tensor, onnx::TensorProto& proto);

/// The indices of the nodes, each after those that it reads. ONNX demands that order, but ONNX Runtime does not, so
/// files without it exist. An order that serves is kept.
std::vector<int> topological_order(const onnx::GraphProto& graph);

/// As ir::Node::label().
std::string label_of(const onnx::NodeProto& node);

ir::ValueType read_type(const onnx::TypeProto& proto);

/// Takes the proto apart as it goes, so that the weights are in memory only once.
ir::Model import_model(onnx::ModelProto& proto, const std::filesystem::path& model_file);

/// Checks the nodes as importing does, for a model whose opset was changed.
void check_against_schemas(const ir::Model& model);

/// `store` gives an initializer its elements.
onnx::ModelProto export_model(const ir::Model& model, FunctionRef<void(const Tensor&, onnx::TensorProto&)> store);

/// For ONNX's inference, which copies its argument: large constants become graph inputs,
/// and every known type is written out.
onnx::ModelProto export_outline(const ir::Model& model);

}  // namespace qfuse::io
