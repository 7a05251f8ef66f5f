// The graph IR. Nodes stay in topological order, and a value knows its producer and every use, those inside
// subgraphs included. All edits go through Model, which keeps these links true.
#pragma once

#include <list>
#include <optional>
#include <unordered_map>

#include "core/function_ref.h"
#include "ir/attributes.h"

namespace qfuse::ir {

inline constexpr char kMicrosoft[] = "com.microsoft";

class Graph;
class Node;

struct Dim {
  std::optional<std::int64_t> size;
  std::string symbol;
};

/// What is known of a value. Nothing is, after an op without a schema.
struct ValueType {
  ElementType element = ElementType::undefined;
  std::optional<std::vector<Dim>> shape;
};

struct Use {
  const Node* node;
  std::size_t index;
};

class Value {
 public:
  explicit Value(std::string name, ValueType value_type = {}) : type(std::move(value_type)), name_(std::move(name)) {}
  Value(std::string name, Tensor constant);
  Value(const Value&) = delete;
  Value& operator=(const Value&) = delete;

  /// Unique in the model.
  const std::string& name() const { return name_; }
  const Node* producer() const { return producer_; }
  const std::vector<Use>& uses() const { return uses_; }
  const Tensor* constant() const { return constant_ ? &*constant_ : nullptr; }
  bool is_graph_output() const { return is_graph_output_; }
  std::optional<std::size_t> rank() const { return type.shape ? std::optional(type.shape->size()) : std::nullopt; }

  /// The node that reads this value, if it is no graph output and has a single use, which is not in a subgraph.
  const Node* sole_consumer() const;

  /// The producer, if it is that op.
  const Node* produced_by(std::string_view op, std::string_view domain = "") const;

  ValueType type;
  Opaque declaration;  // the file's own ValueInfoProto, if it had one

 private:
  friend class Model;
  void set_constant(Tensor constant);

  std::string name_;
  std::optional<Tensor> constant_;
  Node* producer_ = nullptr;
  const Graph* input_of_ = nullptr;
  std::vector<Use> uses_;
  bool is_graph_output_ = false;
};

/// Null stands for an optional input or output that is left out.
using Values = std::vector<const Value*>;

struct NodeSpec {
  std::string op;
  Values inputs;
  Values outputs;
  Attributes attributes;
  std::string domain;
  std::string name;
  Opaque extras;  // documentation and metadata
};

class Node {
 public:
  using Subgraphs = std::vector<std::pair<std::string, std::unique_ptr<Graph>>>;

  Node(NodeSpec spec, Graph& graph);
  ~Node();

  /// Copy it and change it to describe a node that takes this one's place.
  const NodeSpec& spec() const { return spec_; }
  const std::string& op() const { return spec_.op; }
  const std::string& domain() const { return spec_.domain; }
  const std::string& name() const { return spec_.name; }
  const Values& inputs() const { return spec_.inputs; }
  const Values& outputs() const { return spec_.outputs; }
  const Subgraphs& subgraphs() const { return subgraphs_; }
  const Graph& graph() const { return *graph_; }

  bool is(std::string_view op, std::string_view domain = "") const { return spec_.op == op && spec_.domain == domain; }

  /// Null past the end.
  const Value* input(std::size_t index) const { return index < inputs().size() ? inputs()[index] : nullptr; }
  const Value* output(std::size_t index = 0) const { return index < outputs().size() ? outputs()[index] : nullptr; }

  /// Null unless that input is present and constant.
  const Tensor* constant_input(std::size_t index) const { return input(index) ? input(index)->constant() : nullptr; }

  template <class T>
  T attribute(std::string_view name, const T& fallback) const {
    const T* found = find_attribute<T>(spec_.attributes, name);
    return found ? *found : fallback;
  }
  std::int64_t integer(std::string_view name, std::int64_t fallback) const { return attribute(name, fallback); }

  /// Its name or, for want of one, its first output's.
  std::string display_name() const;

  /// For messages, as in `Conv "stem"`.
  std::string label() const;

  /// A removed node stays in its graph's list until Model::compact().
  bool removed() const { return removed_; }

 private:
  friend class Model;

  NodeSpec spec_;
  Subgraphs subgraphs_;
  std::vector<std::size_t> use_positions_;  // of each input, in its value's uses: unlinking takes constant time
  Graph* graph_;
  std::list<Node>::const_iterator position_;
  bool removed_ = false;
};

class Graph {
 public:
  const std::list<Node>& nodes() const { return nodes_; }
  const Values& inputs() const { return inputs_; }
  const Values& outputs() const { return outputs_; }

  Opaque extras;  // name, documentation, metadata, and initializers that are no dense numbers

 private:
  friend class Model;

  std::list<Node> nodes_;
  Values inputs_;
  Values outputs_;
};

/// Visits the nodes in order, each before those of its subgraphs.
void for_each_node(const Graph& graph, FunctionRef<void(const Node&)> visit);

/// Owns the graphs and their values. It hands them out as const, so only its holder can edit them.
class Model {
 public:
  Model() : graph_(std::make_unique<Graph>()) {}

  /// The copy shares the constants' elements.
  Model clone() const;

  const Graph& graph() const { return *graph_; }
  std::int64_t opset() const;
  const Value* find_value(const std::string& name) const;

  /// A name that is taken gets a suffix. Constants belong to the model, and serve every graph.
  const Value* add_value(const std::string& name, ValueType type = {});
  const Value* add_constant(const std::string& name, Tensor constant);
  void adopt_values(std::list<Value> values);

  void swap_names(const Value& first, const Value& second);
  Value& edit(const Value& value) { return const_cast<Value&>(value); }
  Graph& edit(const Graph& graph) { return const_cast<Graph&>(graph); }

  /// An output that has a producer already is taken from it.
  const Node& append_node(const Graph& graph, NodeSpec spec);
  const Node& insert_after_definition(const Value& value, NodeSpec spec);
  const Node& insert_before(const Node& next, NodeSpec spec);
  const Node& insert_after(const Node& previous, NodeSpec spec);
  const Graph& add_subgraph(const Node& node, std::string attribute);

  void set_input(const Node& node, std::size_t index, const Value* value);
  void set_output(const Node& node, std::size_t index, const Value* value);
  void set_attributes(const Node& node, Attributes attributes);
  void set_extras(const Node& node, Opaque node_extras);
  void set_graph_inputs(const Graph& graph, Values inputs);
  void set_graph_outputs(const Graph& graph, Values outputs);

  /// Graph outputs are not uses, and stay.
  void redirect_uses(const Value& from, const Value& to);

  /// Takes the value from its producer.
  void make_constant(const Value& value, Tensor constant);

  /// For a node whose outputs nothing reads. What it read stays until the next remove_unused().
  void remove(const Node& node);

  /// Removes the nodes and constants that edits have left unused. A node without outputs is kept for its effect.
  void remove_unused();

  /// remove_unused(), for a model in which anything may be unused.
  void prune();

  /// Frees the removed nodes.
  void compact();

  static std::list<Node>::const_iterator position_of(const Node& node) { return node.position_; }

  std::map<std::string, std::int64_t> opsets;  // by domain; "" is the default one
  Opaque extras;                               // producer, documentation, metadata

 private:
  struct Name {
    const Value* value = nullptr;
    std::size_t last_suffix = 0;
  };

  const Node& insert(const Graph& graph, std::list<Node>::const_iterator position, NodeSpec spec);
  void register_value(Value& value);
  void take_from_producer(const Value& value);

  std::unique_ptr<Graph> graph_;
  std::list<Value> values_;
  std::unordered_map<std::string, Name> names_;
  std::vector<const Value*> maybe_unused_values_;
  std::vector<const Node*> maybe_unused_nodes_;
};

}  // namespace qfuse::ir
