// If, Loop, Scan and SequenceMap.
#include <limits>

#include "core/allocation_cap.h"
#include "core/convert.h"
#include "core/limits.h"
#include "core/sequence.h"
#include "core/shape.h"
#include "runtime/ops/movement.h"
#include "runtime/registry.h"

namespace qfuse::runtime {
namespace {

void expect_count(std::string_view what, std::size_t expected, std::size_t found) {
  if (expected != found) fail_input("expected a subgraph with {} {}, found {}", expected, what, found);
}

void set_outputs(Call& call, std::span<const Tensor> values) {
  for (std::size_t i = 0; i < std::min(values.size(), call.output_count()); ++i) call.set_output(values[i], i);
}

/// Counts the trips of a loop together with those of the loops around it and inside it, since they multiply.
class Trips {
 public:
  Trips() {
    if (depth++ == 0) taken = 0;
  }
  Trips(const Trips&) = delete;
  Trips& operator=(const Trips&) = delete;
  ~Trips() { --depth; }

  void expect_room(std::int64_t count) const {
    if (count > input_limits.loop_trips - taken)
      fail_input("it takes more than the limit of {} trips, with any loops around it", input_limits.loop_trips);
  }

  void take_one() const {
    expect_room(1);
    ++taken;
  }

 private:
  static inline thread_local std::int64_t depth = 0, taken = 0;
};

/// Whether a body gives back the condition that it got, or a constant true, so that only the trip count ends it.
bool keeps_condition(const ir::Graph& body) {
  const ir::Value* condition = body.outputs()[0];
  if (const ir::Node* copy = condition->produced_by("Identity")) condition = copy->input(0);
  return condition == body.inputs()[1] || (condition->constant() && to_scalar<bool>(*condition->constant()));
}

/// The outputs of a body that are gathered over its iterations.
class Gathered {
 public:
  Gathered(const ir::Graph& body, std::size_t first)
      : declared_(std::span(body.outputs()).subspan(first)), items_(declared_.size()) {}

  /// Takes them off the end of the body's results. They are copied out of the pool, which searches its buffers.
  void take_from(std::vector<Tensor>& results) {
    const std::size_t first = results.size() - items_.size();
    for (std::size_t i = 0; i < items_.size(); ++i) {
      expect_tensor(results[first + i]);
      AllocationCap::check((items_[i].size() + 1) * results[first + i].byte_size());
      items_[i].push_back(results[first + i].clone());
    }
    results.resize(first);
  }

  /// `axes` and `reversed` are empty, or have an entry for each output.
  void append_to(std::vector<Tensor>& outputs, Call& call, const Shape& axes = {}, const Shape& reversed = {}) {
    for (std::size_t i = 0; i < items_.size(); ++i) {
      const std::int64_t axis = axes.empty() ? 0 : axes[i];
      if (!reversed.empty() && reversed[i] != 0) std::ranges::reverse(items_[i]);
      outputs.push_back(items_[i].empty() ? without_items(declared_[i]->type, axis) : stack(call, items_[i], axis));
    }
  }

  std::vector<Tensor> as_sequences() && {
    std::vector<Tensor> sequences;
    sequences.reserve(items_.size());
    for (std::vector<Tensor>& items : items_) sequences.push_back(make_sequence(std::move(items)));
    return sequences;
  }

 private:
  /// After no iteration, only the declared type says what the result would have been.
  static Tensor without_items(const ir::ValueType& type, std::int64_t axis) {
    Shape shape;
    for (const ir::Dim& dim : type.shape.value_or(std::vector<ir::Dim>{})) shape.push_back(dim.size.value_or(0));
    shape.insert(shape.begin() + static_cast<std::ptrdiff_t>(resolve_axis(axis, shape.size() + 1)), 0);
    return {type.element == ElementType::undefined ? ElementType::float32 : type.element, shape};
  }

  std::span<const ir::Value* const> declared_;
  std::vector<std::vector<Tensor>> items_;
};

Operator branch(Setup& setup) {
  const Subgraph branches[] = {setup.subgraph("else_branch"), setup.subgraph("then_branch")};
  for (const Subgraph& each : branches) {
    expect_count("inputs", 0, each.graph->inputs().size());
    expect_count("outputs", setup.node().outputs().size(), each.graph->outputs().size());
  }
  return [=](Call& call) { set_outputs(call, branches[to_scalar<bool>(call.input(0)) ? 1 : 0].run({})); };
}

Operator loop(Setup& setup) {
  const Subgraph body = setup.subgraph("body");
  const std::size_t carried = std::max<std::size_t>(setup.node().inputs().size(), 2) - 2;
  expect_count("inputs", 2 + carried, body.graph->inputs().size());
  expect_count("outputs", 1 + std::max(carried, setup.node().outputs().size()), body.graph->outputs().size());
  if (!setup.node().input(0) && !setup.node().input(1))
    fail_input("it has neither a trip count nor a condition, so it never ends");
  const bool is_counted = !setup.node().input(1) || keeps_condition(*body.graph);
  return [=](Call& call) {
    const std::int64_t trips = call.scalar_or(0, std::numeric_limits<std::int64_t>::max());
    std::vector<Tensor> state = call.inputs_between(2, 2 + carried);  // the condition goes in front
    state.insert(state.begin(), call.optional_input(1) ? call.input(1) : scalar_tensor(true));
    Gathered gathered(*body.graph, 1 + carried);
    const Trips counter;
    if (is_counted && to_scalar<bool>(state[0])) counter.expect_room(trips);
    for (std::int64_t trip = 0; trip < trips && (!call.optional_input(1) || to_scalar<bool>(state[0])); ++trip) {
      counter.take_one();
      state.insert(state.begin(), scalar_tensor(trip));
      state = body.run(state);
      gathered.take_from(state);
    }
    gathered.append_to(state, call);
    set_outputs(call, std::span(state).subspan(1));
  };
}

Shape list_of(Setup& setup, std::string_view name, std::size_t count) {
  const Shape values = setup.integers(name);
  if (!values.empty() && values.size() != count)
    fail_input("expected {} values in {}, found {}", count, name, values.size());
  return values.empty() ? Shape(count) : values;
}

Operator scan(Setup& setup) {
  const Subgraph body = setup.subgraph("body");
  const std::size_t inputs = setup.node().inputs().size(), scanned = setup.required<std::int64_t>("num_scan_inputs");
  if (scanned < 1 || scanned > inputs) fail_input("expected num_scan_inputs from 1 to {}", inputs);
  const std::size_t carried = inputs - scanned, outputs = std::max(carried, setup.node().outputs().size());
  expect_count("inputs", inputs, body.graph->inputs().size());
  expect_count("outputs", outputs, body.graph->outputs().size());
  return [=, axes = list_of(setup, "scan_input_axes", scanned),
          backward = list_of(setup, "scan_input_directions", scanned),
          output_axes = list_of(setup, "scan_output_axes", outputs - carried),
          output_backward = list_of(setup, "scan_output_directions", outputs - carried)](Call& call) {
    const std::vector<Tensor> sources = call.inputs_between(carried, inputs);
    const auto axis_of = [&](std::size_t i) { return resolve_axis(axes[i], sources[i].rank()); };
    const std::int64_t length = sources[0].shape()[axis_of(0)];
    for (std::size_t i = 1; i < scanned; ++i) {
      if (sources[i].shape()[axis_of(i)] != length) fail_input("the scanned inputs differ in length");
    }
    std::vector<Tensor> state = call.inputs_between(0, carried);
    Gathered gathered(*body.graph, carried);
    const Trips counter;
    counter.expect_room(length);
    for (std::int64_t step = 0; step < length; ++step) {
      counter.take_one();
      for (std::size_t i = 0; i < scanned; ++i)
        state.push_back(entry_of(call, sources[i], axis_of(i), backward[i] != 0 ? length - 1 - step : step));
      state = body.run(state);
      gathered.take_from(state);
    }
    gathered.append_to(state, call, output_axes, output_backward);
    set_outputs(call, state);
  };
}

/// Its function body would rename the subgraph's values, which calibration watches by name.
Operator sequence_map(Setup& setup) {
  const Subgraph body = setup.subgraph("body");
  const std::size_t inputs = setup.node().inputs().size(), outputs = setup.node().outputs().size();
  expect_count("inputs", inputs, body.graph->inputs().size());
  expect_count("outputs", outputs, body.graph->outputs().size());
  return [=](Call& call) {
    const std::size_t length = items_of(call.input(0)).size();
    const std::vector<Tensor> sources = call.inputs_between(0, inputs);
    for (const Tensor& source : sources) {
      if (is_sequence(source) && items_of(source).size() != length) fail_input("the mapped sequences differ in length");
    }
    Gathered gathered(*body.graph, 0);
    const Trips counter;
    for (std::size_t step = 0; step < length; ++step) {
      counter.take_one();
      std::vector<Tensor> values = sources;
      for (Tensor& value : values) {
        if (is_sequence(value)) value = Tensor(items_of(value)[step]);
      }
      values = body.run(values);
      gathered.take_from(values);
    }
    set_outputs(call, std::move(gathered).as_sequences());
  };
}

constexpr OpEntry kControlFlowOps[] = {
    {.op = "If", .create = branch, .max_outputs = SIZE_MAX, .takes_half = true},
    {.op = "Loop", .create = loop, .max_outputs = SIZE_MAX, .takes_half = true},
    {.op = "Scan", .create = scan, .max_outputs = SIZE_MAX, .takes_half = true},
    {.op = "SequenceMap", .create = sequence_map, .max_outputs = SIZE_MAX, .takes_half = true},
};

}  // namespace

std::span<const OpEntry> control_flow_ops() { return kControlFlowOps; }

}  // namespace qfuse::runtime
