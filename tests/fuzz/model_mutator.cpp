// Changes a model as a graph. Nearly every change to its bytes would end at protobuf's parser or at a schema.
#include <onnx/defs/schema.h>

#include <cmath>
#include <cstring>
#include <random>

#include "core/element_type.h"

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" std::size_t LLVMFuzzerMutate(std::uint8_t* data, std::size_t size, std::size_t most);

namespace qfuse::fuzzing {
namespace {

using onnx::AttributeProto;
using onnx::GraphProto;
using onnx::NodeProto;
using onnx::TensorProto;

class Mutator {
 public:
  Mutator(onnx::ModelProto& model, unsigned seed) : model_(model), random_(seed) {}

  void mutate() {
    do {
      change(*model_.mutable_graph());
    } while (one_in(3));
  }

  /// Appends the other model's nodes, which read a result of this one in place of their first input.
  void append(GraphProto other) {
    GraphProto& graph = *model_.mutable_graph();
    if (other.input().empty()) return;
    const std::string joint = other.input(0).name(), source = name_in(graph), suffix = std::to_string(below(1000));
    rename(other, [&](std::string& name) { name = name == joint ? source : name.empty() ? "" : name + suffix; });
    other.mutable_input()->DeleteSubrange(0, 1);
    if (one_in(2)) graph.clear_output();
    graph.MergeFrom(other);
  }

 private:
  int below(std::size_t count) { return static_cast<int>(random_() % count); }
  bool one_in(int count) { return below(count) == 0; }

  template <class Items>
  auto& any(Items& items) {
    return *std::next(std::begin(items), below(std::size(items)));
  }

  /// An item of a repeated field, which may be new.
  template <class Field>
  auto& any_or_new(Field& field) {
    return field.empty() || one_in(16) ? *field.Add() : any(field);
  }

  std::int64_t integer(std::int64_t old) {
    static constexpr std::int64_t kEdges[] = {16,        17,        64,        255,       4096,      1 << 20,  1 << 30,
                                              INT32_MAX, INT32_MIN, 1LL << 32, 1LL << 62, INT64_MAX, INT64_MIN};
    if (one_in(4)) return any(kEdges);
    return one_in(3) ? old ^ (1 << below(3)) : below(9) - 3;
  }

  float real() {
    static constexpr float kValues[] = {0, 1, -1, 0.5F, 2, 3, 1e-3F, 1e-40F, 1e4F, 3e9F, 3e38F, -3e38F, INFINITY, NAN};
    return any(kValues);
  }

  int element_type() { return 1 + below(one_in(4) ? TensorProto::DataType_MAX : TensorProto::DOUBLE); }

  std::string name_in(const GraphProto& graph) {
    std::vector<std::string> names;
    for (const auto& input : graph.input()) names.push_back(input.name());
    for (const auto& initializer : graph.initializer()) names.push_back(initializer.name());
    for (const auto& node : graph.node()) names.insert(names.end(), node.output().begin(), node.output().end());
    return names.empty() ? "" : any(names);
  }

  template <class Rename>
  static void rename(GraphProto& graph, const Rename& change) {
    for (auto* infos : {graph.mutable_input(), graph.mutable_output(), graph.mutable_value_info()}) {
      for (auto& info : *infos) change(*info.mutable_name());
    }
    for (auto& initializer : *graph.mutable_initializer()) change(*initializer.mutable_name());
    for (auto& node : *graph.mutable_node()) {
      std::ranges::for_each(*node.mutable_input(), change);
      std::ranges::for_each(*node.mutable_output(), change);
      for (auto& attribute : *node.mutable_attribute()) {
        if (attribute.has_g()) rename(*attribute.mutable_g(), change);
      }
    }
  }

  void change(GraphProto& graph) {
    const int choice = below(20);
    if (choice < 9 && !graph.node().empty()) return change(any(*graph.mutable_node()), graph);
    if (choice < 13 && !graph.initializer().empty()) return change(any(*graph.mutable_initializer()));
    if (choice < 16 && !graph.input().empty()) return change(any(*graph.mutable_input()));
    if (choice == 16 && !graph.input().empty()) return make_constant(graph, below(graph.input_size()));
    if (choice == 17) return any_or_new(*model_.mutable_opset_import()).set_version(1 + below(28));
    onnx::ValueInfoProto& info = any_or_new(one_in(3) ? *graph.mutable_value_info() : *graph.mutable_output());
    if (info.name().empty() || one_in(4)) info.set_name(name_in(graph));
    change(info);
  }

  void change(onnx::ValueInfoProto& info) {
    auto& tensor = *info.mutable_type()->mutable_tensor_type();
    auto& dims = *tensor.mutable_shape()->mutable_dim();
    const int choice = below(12);
    if (choice == 0) return tensor.clear_shape();
    if (choice == 1) return tensor.set_elem_type(element_type());
    if (choice < 4 && !dims.empty()) return dims.DeleteSubrange(below(dims.size()), 1);
    auto& dim = choice == 4 ? *dims.Add() : any_or_new(dims);
    one_in(6) ? dim.set_dim_param("n") : dim.set_dim_value(one_in(4) ? 0 : integer(dim.dim_value()));
  }

  void make_constant(GraphProto& graph, int input) {
    const auto& type = graph.input(input).type().tensor_type();
    TensorProto& tensor = *graph.add_initializer();
    tensor.set_name(graph.input(input).name());
    tensor.set_data_type(type.elem_type());
    for (const auto& dim : type.shape().dim()) tensor.add_dims(dim.dim_value());
    graph.mutable_input()->DeleteSubrange(input, 1);
    fit_bytes(tensor);
  }

  /// Repeats the bytes that it has until they are as many as its shape needs, if those are few.
  static void fit_bytes(TensorProto& tensor) {
    double count = 1;
    for (const std::int64_t length : tensor.dims()) count *= static_cast<double>(length);
    if (!(count >= 0 && count <= 1024)) return;
    std::string& bytes = *tensor.mutable_raw_data();
    const std::size_t size = byte_size_of(static_cast<ElementType>(tensor.data_type()), std::lround(count));
    if (bytes.empty()) bytes = tensor.data_type() == TensorProto::FLOAT ? "\1\1\x80\x3f" : std::string(1, '\0');
    while (bytes.size() < size) bytes += bytes;
    bytes.resize(size);
  }

  void change(TensorProto& tensor) {
    if (one_in(2) && !tensor.raw_data().empty()) return change_element(tensor);
    if (one_in(4)) {
      tensor.set_data_type(element_type());
    } else {
      change_list(*tensor.mutable_dims(), [&](std::int64_t old) { return one_in(2) ? below(5) : integer(old); });
    }
    fit_bytes(tensor);
  }

  void change_element(TensorProto& tensor) {
    std::string& bytes = *tensor.mutable_raw_data();
    const std::size_t width = byte_size_of(static_cast<ElementType>(tensor.data_type()), 1);
    std::int64_t value = integer(0);
    const float number = real();
    if (tensor.data_type() == TensorProto::FLOAT) std::memcpy(&value, &number, sizeof number);
    if (width > 0 && width <= std::min(sizeof value, bytes.size()))
      std::memcpy(&bytes[below(bytes.size() / width) * width], &value, width);
  }

  template <class List, class Make>
  void change_list(List& list, Make make) {
    if (!list.empty() && one_in(5)) return list.RemoveLast();
    auto& item = list.empty() || one_in(5) ? *list.Add() : any(list);
    item = make(item);
  }

  void change(NodeProto& node, GraphProto& graph) {
    static const std::vector<onnx::OpSchema> schemas = onnx::OpSchemaRegistry::get_all_schemas();
    switch (below(12)) {
      case 0: return node.set_op_type(any(schemas).Name());
      case 1:
        return change_list(*node.mutable_output(), [&](auto&) { return one_in(2) ? "" : text("v{}", below(99)); });
      case 2:
      case 3:
        return change_list(*node.mutable_input(),
                           [&](auto&) { return one_in(4) ? "" : name_in(one_in(4) ? model_.graph() : graph); });
      case 4: return node.attribute().empty() ? void() : node.mutable_attribute()->RemoveLast();
      case 5:
      case 6: return add_attribute(node);
      default: return node.attribute().empty() ? add_attribute(node) : change(any(*node.mutable_attribute()));
    }
  }

  void add_attribute(NodeProto& node) {
    const onnx::OpSchema* schema = onnx::OpSchemaRegistry::Schema(node.op_type());
    if (!schema || schema->attributes().empty()) return;
    const auto& [name, formal] = any(schema->attributes());
    if (std::ranges::any_of(node.attribute(), [&](const auto& each) { return each.name() == name; })) return;
    AttributeProto& attribute = *node.add_attribute() = formal.default_value;
    attribute.set_name(name);
    attribute.set_type(formal.type);
    change(attribute);
    if (formal.type == AttributeProto::INTS && one_in(2)) attribute.add_ints(integer(1));
  }

  void change(AttributeProto& attribute) {
    static constexpr const char* kWords[] = {"SAME_UPPER", "SAME_LOWER", "VALID", "nearest", "linear", "cubic",
                                             "reflect",    "wrap",       "edge",  "reverse", "add",    "bidirectional"};
    switch (attribute.type()) {
      case AttributeProto::INT: return attribute.set_i(one_in(6) ? element_type() : integer(attribute.i()));
      case AttributeProto::FLOAT: return attribute.set_f(real());
      case AttributeProto::STRING: return attribute.set_s(any(kWords));
      case AttributeProto::INTS: return change_list(*attribute.mutable_ints(), [&](auto old) { return integer(old); });
      case AttributeProto::FLOATS: return change_list(*attribute.mutable_floats(), [&](float) { return real(); });
      case AttributeProto::TENSOR: return change(*attribute.mutable_t());
      case AttributeProto::GRAPH: return change(*attribute.mutable_g());
      default: return;
    }
  }

  onnx::ModelProto& model_;
  std::mt19937 random_;
};

/// 0 if it does not fit.
std::size_t write(const onnx::ModelProto& model, std::uint8_t* data, std::size_t most) {
  return model.SerializeToArray(data, static_cast<int>(most)) ? model.ByteSizeLong() : 0;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): libFuzzer's names
extern "C" std::size_t LLVMFuzzerCustomMutator(std::uint8_t* data, std::size_t size, std::size_t most, unsigned seed) {
  onnx::ModelProto model;
  if (seed % 8 == 0 || !model.ParseFromArray(data, static_cast<int>(size))) return LLVMFuzzerMutate(data, size, most);
  Mutator(model, seed).mutate();
  return write(model, data, most);
}

extern "C" std::size_t LLVMFuzzerCustomCrossOver(const std::uint8_t* first, std::size_t first_size,
                                                 const std::uint8_t* second, std::size_t second_size, std::uint8_t* out,
                                                 std::size_t most, unsigned seed) {
  onnx::ModelProto model, other;
  if (seed % 4 != 0 || !model.ParseFromArray(first, static_cast<int>(first_size)) ||
      !other.ParseFromArray(second, static_cast<int>(second_size)))
    return 0;
  Mutator(model, seed).append(other.graph());
  return write(model, out, most);
}
// NOLINTEND(readability-identifier-naming)

}  // namespace qfuse::fuzzing
