// What an op's implementation sees: a Setup once, when the executor is built, and a Call on every run.
#pragma once

#include <functional>
#include <set>

#include "core/convert.h"
#include "ir/ir.h"
#include "kernels/context.h"
#include "runtime/buffer_pool.h"
#include "runtime/derived.h"

namespace qfuse::runtime {

/// The domain of the nodes that only the executor's own rewrites create. They never reach a file.
inline constexpr char kPrivate[] = "qfuse";

/// Multiply-adds done by products.
struct Work {
  std::int64_t integer = 0;
  std::int64_t floating = 0;
};

/// Gives the caller's own memory for one of the graph's outputs. It may be asked twice for the same.
using Placer = FunctionRef<Tensor(std::size_t output, ElementType, const Shape&)>;

/// For a node's output that is one of the graph's.
struct Destination {
  std::optional<std::size_t> output;
  const Tensor* may_overwrite = nullptr;  // an input that the op can update in place, and that no other reads
};

/// What all the calls of one executor share.
struct Resources {
  kernels::Context kernels;
  bool keeps_all_weights = false;
  bool transforms_floats = false;  // see ExecutorOptions
  bool times_steps = false;
  BufferPool pool;
  Work work;
  /// Of the run that is going on.
  const Placer* place = nullptr;
  std::span<const Tensor> graph_inputs;
};

class Call {
 public:
  Call(Resources& resources, std::span<const Tensor* const> inputs, std::span<Tensor> outputs,
       std::span<const Destination> destinations = {})
      : resources_(resources), inputs_(inputs), outputs_(outputs), destinations_(destinations) {}

  std::size_t input_count() const { return inputs_.size(); }
  std::size_t output_count() const { return outputs_.size(); }
  std::span<const Tensor* const> inputs() const { return inputs_; }

  /// Throws InputError if it is absent.
  const Tensor& input(std::size_t index) const;
  const Tensor* optional_input(std::size_t index) const { return index < inputs_.size() ? inputs_[index] : nullptr; }

  /// The elements of an input, for an op that is implemented in float32 only.
  std::span<const float> floats(std::size_t index) const;

  template <class T>
  T scalar_or(std::size_t index, T fallback) const {
    return optional_input(index) ? to_scalar<T>(*inputs_[index]) : fallback;
  }

  std::vector<Tensor> inputs_between(std::size_t begin, std::size_t end) const;

  /// The op must write every element, and must not write to its inputs.
  Tensor& output(ElementType type, Shape shape, std::size_t index = 0) {
    return set_output(temporary(type, std::move(shape)), index);
  }
  /// The same for an output that the op will not replace, and that can therefore lie in the caller's memory.
  Tensor& result(ElementType type, Shape shape, std::size_t index = 0);
  Tensor& output_like(const Tensor& model) { return output(model.type(), model.shape()); }
  Tensor& set_output(Tensor tensor, std::size_t index = 0) { return outputs_[index] = std::move(tensor); }
  Tensor temporary(ElementType type, Shape shape) { return resources_.pool.take(type, std::move(shape)); }

  Resources& resources() { return resources_; }
  kernels::Context& kernels() { return resources_.kernels; }

 private:
  Resources& resources_;
  std::span<const Tensor* const> inputs_;
  std::span<Tensor> outputs_;
  std::span<const Destination> destinations_;
};

/// May keep state between calls, such as packed weights.
using Operator = std::function<void(Call&)>;

/// Runs an op of one output on behalf of another.
template <class Op>
Tensor result_of(Op& op, Resources& resources, std::span<const Tensor* const> inputs) {
  Tensor result;
  Call call(resources, inputs, {&result, 1});
  op(call);
  return result;
}

/// A node's subgraph, ready to run.
struct Subgraph {
  const ir::Graph* graph;
  std::function<std::vector<Tensor>(std::span<const Tensor>)> run;
};

using SubgraphFactory = std::function<Subgraph(const ir::Graph&)>;

/// Hands out a node's attributes and notes which were asked for, so that none can be ignored by accident.
class Setup {
 public:
  Setup(const ir::Node& node, const SubgraphFactory& subgraphs, KeptByNode& kept)
      : node_(node), subgraphs_(subgraphs), kept_(kept) {}

  const ir::Node& node() const { return node_; }

  template <class T>
  std::optional<T> optional(std::string_view name) {
    read_.emplace(name);
    const T* found = ir::find_attribute<T>(node_.spec().attributes, name);
    return found ? std::optional(*found) : std::nullopt;
  }

  template <class T>
  T required(std::string_view name) {
    std::optional<T> value = optional<T>(name);
    if (!value) fail_input("the attribute {} is missing", name);
    return *std::move(value);
  }

  std::int64_t integer(std::string_view name, std::int64_t fallback) {
    return optional<std::int64_t>(name).value_or(fallback);
  }
  bool flag(std::string_view name, bool fallback = false) { return integer(name, fallback ? 1 : 0) != 0; }
  float real(std::string_view name, float fallback) { return optional<float>(name).value_or(fallback); }
  Shape integers(std::string_view name) { return optional<Shape>(name).value_or(Shape{}); }

  /// The position of a string attribute among `choices`, as an enumerator. The first is the default.
  template <class Enum>
  Enum choice(std::string_view name, std::initializer_list<std::string_view> choices) {
    return static_cast<Enum>(index_of_choice(name, choices));
  }

  Subgraph subgraph(std::string_view name) const;

  /// For an attribute that cannot affect the result here.
  void ignore(std::string_view name) { read_.emplace(name); }

  /// For any other attribute that is 0, which is how ONNX Runtime's ops switch a feature off.
  void ignore_switched_off();

  /// For a Derived. Null unless those of the inputs that are present never change. Once it is made, the op must read
  /// no more than the type and shape of the `replaced` inputs.
  std::shared_ptr<Kept> keep(std::initializer_list<std::size_t> inputs,
                             std::initializer_list<std::size_t> replaced = {});

  /// Throws UnsupportedError for an attribute that nobody asked for.
  void expect_all_read() const;

 private:
  std::size_t index_of_choice(std::string_view name, std::initializer_list<std::string_view> choices);

  const ir::Node& node_;
  const SubgraphFactory& subgraphs_;
  KeptByNode& kept_;
  int kept_count_ = 0;
  std::set<std::string, std::less<>> read_;
};

struct OpEntry {
  std::string_view op;
  Operator (*create)(Setup&);
  std::string_view domain;
  std::size_t max_outputs = 1;
  /// Otherwise float16 and bfloat16 inputs reach the op as float32, and its float32 outputs are rounded back.
  bool takes_half = false;
};

/// The `create` of an op without attributes or state.
template <void (*Run)(Call&)>
Operator stateless(Setup& /*setup*/) {
  return Run;
}

/// The `create` of a class that is constructed from the Setup and has a call operator.
template <class Op>
Operator create(Setup& setup) {
  return Op(setup);
}

}  // namespace qfuse::runtime
