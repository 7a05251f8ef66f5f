#include "ir/ir.h"

#include <algorithm>

#include "ir/copy.h"
#include "ir/queries.h"

namespace qfuse::ir {
namespace {

Node& mutable_node(const Node& node) { return const_cast<Node&>(node); }

}  // namespace

Value::Value(std::string name, Tensor constant) : name_(std::move(name)) { set_constant(std::move(constant)); }

void Value::set_constant(Tensor constant) {
  std::vector<Dim> dims(constant.rank());
  for (std::size_t axis = 0; axis < dims.size(); ++axis) dims[axis].size = constant.shape()[axis];
  type = {constant.type(), std::move(dims)};
  constant_ = std::move(constant);
}

const Node* Value::sole_consumer() const {
  if (uses_.size() != 1 || is_graph_output_) return nullptr;
  const Graph* home = producer_ ? &producer_->graph() : input_of_;
  return !home || home == &uses_[0].node->graph() ? uses_[0].node : nullptr;
}

const Node* Value::produced_by(std::string_view op, std::string_view domain) const {
  return producer_ && producer_->is(op, domain) ? producer_ : nullptr;
}

Node::Node(NodeSpec spec, Graph& graph) : spec_(std::move(spec)), graph_(&graph) {}

Node::~Node() = default;

std::string Node::display_name() const { return name().empty() && output() ? output()->name() : name(); }

std::string Node::label() const { return text("{} \"{}\"", op(), display_name()); }

void for_each_node(const Graph& graph, FunctionRef<void(const Node&)> visit) {
  for (const Node& node : graph.nodes()) {
    if (node.removed()) continue;
    visit(node);
    for (const auto& [name, subgraph] : node.subgraphs()) for_each_node(*subgraph, visit);
  }
}

Model Model::clone() const {
  Model copy;
  copy.opsets = opsets;
  copy.extras = extras;
  Copier(copy).copy_graph(graph(), copy.graph());
  return copy;
}

std::int64_t Model::opset() const {
  const auto found = opsets.find("");
  return found == opsets.end() ? 0 : found->second;
}

const Value* Model::find_value(const std::string& name) const {
  const auto found = names_.find(name);
  return found == names_.end() ? nullptr : found->second.value;
}

void Model::register_value(Value& value) {
  Name& wanted = names_[value.name_];
  if (wanted.value) {
    const std::string stem = value.name_;
    while (names_.contains(value.name_)) value.name_ = text("{}_{}", stem, ++wanted.last_suffix);
  }
  names_[value.name_].value = &value;
}

const Value* Model::add_value(const std::string& name, ValueType type) {
  register_value(values_.emplace_back(name, std::move(type)));
  return &values_.back();
}

const Value* Model::add_constant(const std::string& name, Tensor constant) {
  register_value(values_.emplace_back(name, std::move(constant)));
  return &values_.back();
}

void Model::adopt_values(std::list<Value> values) {
  for (Value& value : values) register_value(value);
  values_.splice(values_.end(), values);
}

void Model::swap_names(const Value& first, const Value& second) {
  std::swap(names_.at(first.name()).value, names_.at(second.name()).value);
  std::swap(edit(first).name_, edit(second).name_);
}

const Node& Model::insert(const Graph& graph, std::list<Node>::const_iterator position, NodeSpec spec) {
  Values inputs = std::exchange(spec.inputs, {});
  const Values outputs = std::exchange(spec.outputs, {});
  while (!inputs.empty() && !inputs.back()) inputs.pop_back();
  if (spec.domain == kMicrosoft) opsets.try_emplace(kMicrosoft, 1);
  const auto node = edit(graph).nodes_.emplace(position, std::move(spec), edit(graph));
  node->position_ = node;
  for (std::size_t index = 0; index < inputs.size(); ++index) set_input(*node, index, inputs[index]);
  for (std::size_t index = 0; index < outputs.size(); ++index) set_output(*node, index, outputs[index]);
  return *node;
}

const Node& Model::append_node(const Graph& graph, NodeSpec spec) {
  return insert(graph, graph.nodes().end(), std::move(spec));
}

const Node& Model::insert_after_definition(const Value& value, NodeSpec spec) {
  if (value.producer()) return insert_after(*value.producer(), std::move(spec));
  const Graph& home = value.input_of_ ? *value.input_of_ : graph();
  return insert(home, home.nodes().begin(), std::move(spec));
}

const Node& Model::insert_before(const Node& next, NodeSpec spec) {
  return insert(next.graph(), next.position_, std::move(spec));
}

const Node& Model::insert_after(const Node& previous, NodeSpec spec) {
  return insert(previous.graph(), std::next(previous.position_), std::move(spec));
}

const Graph& Model::add_subgraph(const Node& node, std::string attribute) {
  return *mutable_node(node).subgraphs_.emplace_back(std::move(attribute), std::make_unique<Graph>()).second;
}

void Model::set_input(const Node& node, std::size_t index, const Value* value) {
  Node& user = mutable_node(node);
  user.spec_.inputs.resize(std::max(index + 1, node.inputs().size()));
  user.use_positions_.resize(node.inputs().size());
  if (const Value* old = std::exchange(user.spec_.inputs[index], value)) {
    std::vector<Use>& uses = edit(*old).uses_;
    const Use moved = uses[node.use_positions_[index]] = uses.back();
    mutable_node(*moved.node).use_positions_[moved.index] = node.use_positions_[index];
    uses.pop_back();
    maybe_unused_values_.push_back(old);
  }
  if (value) {
    user.use_positions_[index] = value->uses().size();
    edit(*value).uses_.push_back({&node, index});
  }
}

void Model::take_from_producer(const Value& value) {
  Node* producer = std::exchange(edit(value).producer_, nullptr);
  if (!producer) return;
  // The producer may live on for its other outputs, and this one may be required.
  const Value* spare = add_value(value.name() + "_unused", value.type);
  *std::ranges::find(producer->spec_.outputs, &value) = spare;
  edit(*spare).producer_ = producer;
  maybe_unused_nodes_.push_back(producer);
}

void Model::set_output(const Node& node, std::size_t index, const Value* value) {
  if (value) take_from_producer(*value);
  Values& outputs = mutable_node(node).spec_.outputs;
  outputs.resize(std::max(index + 1, outputs.size()));
  if (const Value* old = std::exchange(outputs[index], value)) edit(*old).producer_ = nullptr;
  if (value) edit(*value).producer_ = &mutable_node(node);
}

void Model::set_attributes(const Node& node, Attributes attributes) {
  mutable_node(node).spec_.attributes = std::move(attributes);
}

void Model::set_extras(const Node& node, Opaque node_extras) {
  mutable_node(node).spec_.extras = std::move(node_extras);
}

void Model::set_graph_inputs(const Graph& graph, Values inputs) {
  for (const Value* input : inputs) edit(*input).input_of_ = &graph;
  edit(graph).inputs_ = std::move(inputs);
}

void Model::set_graph_outputs(const Graph& graph, Values outputs) {
  for (const Value* old : graph.outputs()) {
    edit(*old).is_graph_output_ = false;
    maybe_unused_values_.push_back(old);
  }
  for (const Value* output : outputs) edit(*output).is_graph_output_ = true;
  edit(graph).outputs_ = std::move(outputs);
}

void Model::redirect_uses(const Value& from, const Value& to) {
  for (const Use use : std::vector(from.uses())) set_input(*use.node, use.index, &to);
}

void Model::make_constant(const Value& value, Tensor constant) {
  take_from_producer(value);
  edit(value).set_constant(std::move(constant));
}

void Model::remove(const Node& node) {
  for (const auto& [name, subgraph] : node.subgraphs()) {
    set_graph_outputs(*subgraph, {});
    for (const Node& inner : subgraph->nodes()) remove(inner);
  }
  for (std::size_t index = 0; index < node.inputs().size(); ++index) set_input(node, index, nullptr);
  for (std::size_t index = 0; index < node.outputs().size(); ++index) set_output(node, index, nullptr);
  mutable_node(node).removed_ = true;
}

void Model::remove_unused() {
  while (!maybe_unused_values_.empty() || !maybe_unused_nodes_.empty()) {
    for (const Value* value : std::exchange(maybe_unused_values_, {})) {
      if (is_used(value)) continue;
      edit(*value).constant_.reset();
      if (value->producer()) maybe_unused_nodes_.push_back(value->producer());
    }
    for (const Node* node : std::exchange(maybe_unused_nodes_, {})) {
      if (!node->removed() && !node->outputs().empty() && std::ranges::none_of(node->outputs(), is_used)) remove(*node);
    }
  }
}

void Model::prune() {
  for (const Value& value : values_) maybe_unused_values_.push_back(&value);
  compact();
}

void Model::compact() {
  remove_unused();
  const auto compact_graph = [this](const Graph& graph) {
    edit(graph).nodes_.remove_if([](const Node& node) { return node.removed(); });
  };
  compact_graph(graph());
  for_each_node(graph(), [&](const Node& node) {
    for (const auto& [name, subgraph] : node.subgraphs()) compact_graph(*subgraph);
  });
}

}  // namespace qfuse::ir
