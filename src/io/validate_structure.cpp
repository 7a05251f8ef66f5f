#include "core/limits.h"
#include "core/shape.h"
#include "io/validation.h"

namespace qfuse::io {
namespace {

using Nodes = google::protobuf::RepeatedPtrField<onnx::NodeProto>;

/// What some nodes come to once every call is inlined. Doubles, since it may grow exponentially.
struct Expansion {
  double nodes = 0, bytes = 0;
  double references = 0;               // to attributes of the enclosing function, each of which may paste a graph
  std::int64_t calls = 0, graphs = 0;  // how deeply each is nested

  void add(const Expansion& other, double times = 1) {
    nodes += other.nodes * times;
    bytes += other.bytes * times;
    references = std::min<double>(references + other.references * times, kLargestProto);
    calls = std::max(calls, other.calls);
    graphs = std::max(graphs, other.graphs);
  }
};

class Functions {
 public:
  explicit Functions(const onnx::ModelProto& model) {
    for (const onnx::FunctionProto& function : model.functions()) {
      if (!by_name_.try_emplace({function.domain(), function.name(), function.overload()}, Entry{&function}).second)
        fail_input("the function \"{}\" is defined twice", function.name());
    }
  }

  /// `depth` counts the calls around these nodes.
  Expansion expand(const Nodes& nodes, std::int64_t depth) {
    Expansion total;
    for (const onnx::NodeProto& node : nodes) {
      total.add(expand(node, depth));
      if (total.calls > 0) check(total, node);
    }
    return total;
  }

  Expansion expand_body(const onnx::FunctionProto& function, std::int64_t depth) {
    Entry& entry = by_name_.at({function.domain(), function.name(), function.overload()});
    if (entry.expansion) return *entry.expansion;
    if (std::exchange(entry.entered, true)) fail_input("the function \"{}\" calls itself", function.name());
    if (depth >= input_limits.function_nesting) fail_nesting(function.name());
    Expansion body = expand(function.node(), depth + 1);
    body.add(expand_attributes(function.attribute_proto(), depth + 1), std::max(body.references, 1.0));
    body.bytes += static_cast<double>(function.ByteSizeLong());
    if (++body.calls > input_limits.function_nesting) fail_nesting(function.name());
    return *(entry.expansion = body);
  }

 private:
  struct Entry {
    const onnx::FunctionProto* function;
    bool entered = false;
    std::optional<Expansion> expansion;
  };

  Expansion expand_attributes(const google::protobuf::RepeatedPtrField<onnx::AttributeProto>& attributes,
                              std::int64_t depth) {
    Expansion total;
    const auto add_graph = [&](const onnx::GraphProto& graph) {
      Expansion inner = expand(graph.node(), depth);
      ++inner.graphs;
      total.add(inner);
    };
    for (const onnx::AttributeProto& attribute : attributes) {
      if (attribute.has_ref_attr_name()) ++total.references;
      if (attribute.has_g()) add_graph(attribute.g());
      std::ranges::for_each(attribute.graphs(), add_graph);
    }
    return total;
  }

  Expansion expand(const onnx::NodeProto& node, std::int64_t depth) {
    const Expansion arguments = expand_attributes(node.attribute(), depth);
    const auto callee = by_name_.find({node.domain(), node.op_type(), node.overload()});
    Expansion total = callee == by_name_.end() ? Expansion{.nodes = 1} : expand_body(*callee->second.function, depth);
    const double pastes = std::max(std::exchange(total.references, 0), 1.0);
    total.graphs += arguments.graphs;
    total.add(arguments, pastes);
    return total;
  }

  static void check(const Expansion& total, const onnx::NodeProto& node) {
    if (total.nodes > static_cast<double>(input_limits.inlined_nodes) || total.bytes > kLargestProto) {
      fail_input("{}: local functions expand to more than the limit of {} nodes or 2 GB", label_of(node),
                 input_limits.inlined_nodes);
    }
    if (total.graphs > input_limits.graph_nesting)
      fail_input("{}: subgraphs are nested deeper than the limit of {}", label_of(node), input_limits.graph_nesting);
  }

  [[noreturn]] static void fail_nesting(const std::string& name) {
    fail_input("the function \"{}\": calls are nested deeper than the limit of {}", name,
               input_limits.function_nesting);
  }

  std::map<std::array<std::string_view, 3>, Entry> by_name_;
};

void check_nesting(const onnx::GraphProto& graph, std::int64_t depth) {
  for (const onnx::NodeProto& node : graph.node()) {
    for (const onnx::AttributeProto& attribute : node.attribute()) {
      if (attribute.has_ref_attr_name())
        fail_input("{}: the attribute {} refers to a function's, outside any", label_of(node), attribute.name());
      if (!attribute.has_g()) continue;
      if (attribute.type() != onnx::AttributeProto::GRAPH)
        fail_input("{}: the attribute {} holds a graph, but has another type", label_of(node), attribute.name());
      if (depth == input_limits.graph_nesting)
        fail_input("{}: subgraphs are nested deeper than the limit of {}", label_of(node), depth);
      check_nesting(attribute.g(), depth + 1);
    }
  }
}

void check_input(const onnx::ValueInfoProto& input) {
  constexpr std::int64_t kFree = -1;  // as some exporters write it
  Shape least;
  for (const auto& dim : input.type().tensor_type().shape().dim())
    least.push_back(dim.has_dim_value() && dim.dim_value() != kFree ? dim.dim_value() : 1);
  try {
    element_count(least);
  } catch (...) {
    rethrow_in(text("input \"{}\"", input.name()));
  }
}

}  // namespace

void check_functions(const onnx::ModelProto& model) {
  Functions functions(model);
  for (const onnx::FunctionProto& function : model.functions()) functions.expand_body(function, 0);
  functions.expand(model.graph().node(), 0);
}

void check_structure(const onnx::ModelProto& model) {
  for (const auto& opset : model.opset_import()) {
    if (opset.version() < 1 || !std::in_range<int>(opset.version()))
      fail_input("the domain \"{}\" has the impossible opset {}", opset.domain(), opset.version());
  }
  if (model.graph().output().empty()) fail_input("its graph has no output");
  check_nesting(model.graph(), 0);
  std::ranges::for_each(model.graph().input(), check_input);
}

}  // namespace qfuse::io
